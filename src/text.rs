//! Text of bounded length, for what users and dependencies put into names and logs.

use std::fmt::{self, Write};

const ELLIPSIS: char = '…';

/// Formats no more than `limit` bytes, the last of which are an ellipsis if there was more.
pub(crate) fn bounded(text: impl fmt::Display, limit: usize) -> String {
    struct Bounded(String, usize);

    impl Write for Bounded {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            text.chars().try_for_each(|character| {
                self.0.push(character);
                if self.0.len() > self.1 { Err(fmt::Error) } else { Ok(()) }
            })
        }
    }

    let mut written = Bounded(String::new(), limit);
    _ = write!(written, "{text}");
    let mut text = written.0;
    if text.len() > limit {
        while text.len() + ELLIPSIS.len_utf8() > limit {
            text.pop();
        }
        text.push(ELLIPSIS);
    }
    text
}
