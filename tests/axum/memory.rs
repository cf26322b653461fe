//! What the preset allocates, beside a layer that does nothing.

use allocation_counter::measure;
use futures_util::FutureExt;
use tower::layer::util::Identity;

use super::*;

fn allocations(app: Router, line: &str) -> u64 {
    let app = app.with_state(());
    let call = || drop(answer(&app, line).now_or_never().unwrap());
    call();
    measure(|| (0..100).for_each(|_| call())).count_total
}

#[test]
fn a_known_route_and_an_unmatched_path_allocate_only_what_any_layer_does() {
    for line in ["GET /orders/200", "GET /missing"] {
        let guarded = allocations(routes().layer(BackoffLayer::axum(Policy::default())), line);
        assert_eq!(guarded, allocations(routes().layer(Identity::new()), line), "{line}");
    }
}
