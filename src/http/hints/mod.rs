//! How long a response's headers ask the client to wait.

mod quota;
mod retry_after;
mod values;

pub(super) use self::quota::{bare_reset_after, spent};
pub use self::{quota::quota_spent, retry_after::retry_after};
