use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::Mutex;

use crate::Error;

/// Makes one attempt at a time. Those who wait for one that fails share its error, so that a silent
/// server costs them one timeout and not one each.
#[derive(Default)]
pub(crate) struct Attempts {
    failures: AtomicU64,
    last_error: Mutex<Option<Error>>,
}

impl Attempts {
    pub(crate) async fn make<T>(
        &self,
        attempt: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let failures = self.failures.load(Relaxed);
        let mut last_error = self.last_error.lock().await;
        if let Some(error) = last_error.clone().filter(|_| self.failures.load(Relaxed) > failures) {
            return Err(error);
        }
        let result = attempt.await;
        *last_error = result.as_ref().err().cloned();
        self.failures.fetch_add(result.is_err().into(), Relaxed);
        result
    }
}
