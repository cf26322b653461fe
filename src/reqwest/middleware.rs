//! A keyed layer as a middleware of reqwest-middleware.

use std::{fmt, future::poll_fn, pin::Pin};

use http::Extensions;
use reqwest::{Request, Response};
use reqwest_middleware::{Error, Middleware, Next, Result};

use crate::{
    Answer, Classify, Permit, Reject, ResponseFuture,
    cause::Chain,
    keyed::{Key, KeyOf, KeyedLayer},
};

// Written out, and not with `async_trait`, so that the future of a healthy call holds only the
// permit and the rest of the chain: no request, and nothing for waiting.
impl<K, F, C, R> Middleware for KeyedLayer<K, F, C, R>
where
    K: Key,
    F: KeyOf<Request, K> + Send + Sync + 'static,
    C: Classify<Response, Error, Response = Response> + Send + Sync + 'static,
    R: Reject<Request, Response, Error, Answer = Result<Response>> + Send + Sync + 'static,
{
    fn handle<'this, 'extensions, 'next, 'call>(
        &'this self,
        request: Request,
        extensions: &'extensions mut Extensions,
        next: Next<'next>,
    ) -> Pin<Box<dyn Future<Output = Result<Response>> + Send + 'call>>
    where
        'this: 'call,
        'extensions: 'call,
        'next: 'call,
        Self: 'call,
    {
        let Self { gates, key_of, hooks } = self;
        let send = |request, mut permit: Permit| {
            let future = permit.during(|| Next::<'call>::run(next, request, extensions));
            ResponseFuture::<_, _, WithSources>::called(future, hooks.classify.clone(), permit)
        };
        let entered = gates.enter(&key_of.key_of(&request));
        match entered {
            Ok(permit) => Box::pin(send(request, permit)),
            Err((gate, retry_after)) if hooks.max_wait.is_zero() => {
                Box::pin(std::future::ready(hooks.reject.reject(gate.reject(retry_after), request)))
            }
            Err((gate, _)) => Box::pin(async move {
                let mut waiter = None;
                let entered =
                    poll_fn(|cx| gate.poll_enter(&mut waiter, Some(hooks.max_wait), cx)).await;
                drop(waiter);
                match entered {
                    Ok(permit) => send(request, permit).await,
                    Err(rejected) => hooks.reject.reject(rejected, request),
                }
            }),
        }
    }
}

/// Keeps the error type, and shows it with its sources.
enum WithSources {}

impl Answer<Response, Error> for WithSources {
    type Error = Error;

    fn into_result(self) -> Result<Response> {
        match self {}
    }

    #[inline]
    fn inner_error(error: Error) -> Error {
        error
    }

    fn show(error: &Error, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", Chain(error))
    }
}
