use std::time::Duration;

use axum::{
    extract::{Path, State},
    http::StatusCode,
    response::Response,
};
use deadpool_postgres::Pool;
use tokio::time::timeout;
use tokio_postgres::error::SqlState;
use tower::BoxError;
use tower_backoff::{Gate, Outcome, http::error_response};

#[derive(Clone)]
pub struct Database {
    pub pool: Pool,
    pub gate: Gate,
}

impl Database {
    pub async fn add_user(&self, name: &str) -> Result<u64, BoxError> {
        self.guard(async {
            let client = self.pool.get().await?;
            Ok(client.execute("INSERT INTO users VALUES ($1)", &[&name]).await?)
        })
        .await
    }

    pub async fn guard<T>(
        &self,
        query: impl Future<Output = Result<T, BoxError>>,
    ) -> Result<T, BoxError> {
        let timed = async { timeout(Duration::from_secs(2), query).await? };
        self.gate.run(timed).classify(outcome).max_wait(Duration::from_millis(200)).await?
    }
}

fn outcome<T>(result: &Result<T, BoxError>) -> Outcome {
    let Err(error) = result else { return Outcome::Success };
    // Anything else is the pool's failure to connect, or the timeout.
    let Some(error) = error.downcast_ref::<tokio_postgres::Error>() else {
        return Outcome::Failure;
    };
    match error.code().and_then(|state| state.code().get(..2)) {
        Some("08" | "57" | "58" | "XX") => Outcome::Failure, // connection, shutdown, I/O, a bug
        Some("53") => Outcome::Overloaded,                   // out of connections, memory or disk
        Some(_) => Outcome::Success,                         // an answer, such as a duplicate key
        None if error.is_closed() => Outcome::Failure,
        None => Outcome::Ignore, // a wrong type, or a wrong number of rows
    }
}

pub async fn sign_up(
    database: State<Database>,
    name: Path<String>,
) -> Result<StatusCode, Response> {
    let Err(error) = database.add_user(&name).await else { return Ok(StatusCode::CREATED) };
    match error.downcast_ref().and_then(tokio_postgres::Error::code) {
        Some(&SqlState::UNIQUE_VIOLATION) => Ok(StatusCode::CONFLICT),
        _ => Err(error_response(error)), // in a backoff, 503 with `Retry-After`
    }
}
