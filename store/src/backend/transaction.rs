//! A transaction that depends on watermarks, in either backend.

use super::Backend;
use super::memory::Memory;
use super::redis::transaction::{self, TransactionConnection};
use super::watched::{DirectObstacle, Watched};
use crate::protocol::layout::PlainCommands;
use crate::protocol::watermark::Raise;
use crate::{Error, Layout, Log, Write};

/// It can be used for one transaction after another.
#[derive(Default)]
pub(crate) struct Transaction {
    /// It is taken out during each request, so that a request that is cancelled drops it.
    connection: Option<TransactionConnection>,
    /// The watched keys of the simulation, each with the text that was read.
    #[cfg(feature = "simulation")]
    watched: Vec<(String, Option<String>)>,
}

/// The result of a request that Redis may not allow.
type Attempt<T> = Result<Result<T, DirectObstacle>, Error>;

impl Transaction {
    /// Begins a transaction that depends on the watermarks `keys`, and on the checkpoints of `group`.
    pub(crate) async fn watch(
        &mut self,
        backend: &Backend,
        keys: &[String],
        group: &str,
        logs: &[Log],
    ) -> Attempt<Watched> {
        match backend {
            Backend::Redis(redis) => {
                let known = self.connection.take();
                let mut connection =
                    match TransactionConnection::reuse_or_open(redis, known).await? {
                        Ok(connection) => connection,
                        Err(obstacle) => return Ok(Err(obstacle)),
                    };
                let watched = connection.watch(keys, group, logs).await;
                self.conclude(backend, connection, watched).await
            }
            Backend::Memory(Memory::Local(_)) => Ok(Err(DirectObstacle::Memory)),
            #[cfg(feature = "simulation")]
            Backend::Memory(Memory::Simulated(connection)) => {
                let watermarks = connection.watermarks(keys).await?;
                self.watched = keys.iter().cloned().zip(watermarks.clone()).collect();
                Ok(Ok(Watched { watermarks, ..Watched::default() }))
            }
        }
    }

    /// Stores `writes` without the guard and replaces the `watermarks`, unless something that the
    /// transaction depends on has changed. Returns whether it has done so.
    pub(crate) async fn commit(
        &mut self,
        backend: &Backend,
        layout: Layout,
        writes: &[&Write<'_>],
        watermarks: Vec<(String, String)>,
    ) -> Attempt<bool> {
        #[cfg(feature = "simulation")]
        if let Backend::Memory(Memory::Simulated(connection)) = backend {
            let watched = std::mem::take(&mut self.watched);
            return connection.write_directly(watched, layout, writes, watermarks).await.map(Ok);
        }
        let Some(mut connection) = self.connection.take() else { return Ok(Ok(false)) };
        let mut commands = PlainCommands::for_writes(writes);
        for write in writes {
            layout.format().push_plain(write, &mut commands);
        }
        for (key, text) in &watermarks {
            commands.string(key, text.as_bytes(), None);
        }
        let has_run = connection.commit(commands).await;
        self.conclude(backend, connection, has_run).await
    }

    async fn conclude<T>(
        &mut self,
        backend: &Backend,
        connection: TransactionConnection,
        result: Result<T, Error>,
    ) -> Attempt<T> {
        match result {
            Ok(value) => {
                self.connection = Some(connection);
                Ok(Ok(value))
            }
            Err(Error::Refused { cause, .. }) => Ok(Err(DirectObstacle::Refused(cause))),
            Err(error) => {
                if let Backend::Redis(redis) = backend {
                    transaction::forget_primary(redis).await;
                }
                Err(error)
            }
        }
    }

    /// Applies `raises`, and replaces the first of `headers` in the stray watermark `key` by the
    /// second. Returns false if the key has another header.
    pub(crate) async fn replace_header(
        backend: &Backend,
        key: &str,
        headers: [&str; 2],
        raises: Vec<Raise>,
    ) -> Result<bool, Error> {
        match backend {
            Backend::Redis(redis) => {
                transaction::replace_header(redis, key, headers, &raises).await
            }
            Backend::Memory(Memory::Local(_)) => Ok(false),
            #[cfg(feature = "simulation")]
            Backend::Memory(Memory::Simulated(connection)) => {
                connection.replace_header(key, headers, raises).await
            }
        }
    }
}
