//! Reads and changes the table of a keyspace's held keys.

use super::Store;
use crate::Error;
use crate::backend::Backend;
use crate::backend::redis::hold_table;
use crate::metadata::{FieldSwap, HoldTable};

#[doc(hidden)]
impl Store {
    /// The value of each of `fields`.
    pub async fn fields(
        &self,
        table: &HoldTable,
        fields: &[&str],
    ) -> Result<Vec<Option<String>>, Error> {
        match &*self.backend {
            Backend::Redis(redis) => hold_table::read(redis, table, fields).await,
            Backend::Memory(memory) => {
                memory
                    .read(|all| fields.iter().map(|field| all.field(table, field)).collect())
                    .await
            }
        }
    }

    /// All fields of one of the table's hashes, with their values.
    pub async fn bucket(
        &self,
        table: &HoldTable,
        bucket: u8,
    ) -> Result<Vec<(String, String)>, Error> {
        match &*self.backend {
            Backend::Redis(redis) => hold_table::read_bucket(redis, table, bucket).await,
            Backend::Memory(memory) => memory.read(|all| all.bucket(table, bucket)).await,
        }
    }

    /// Makes each swap whose field is unchanged, and says which were made.
    pub async fn swap_fields(
        &self,
        table: &HoldTable,
        swaps: &[FieldSwap],
    ) -> Result<Vec<bool>, Error> {
        match &*self.backend {
            Backend::Redis(redis) => hold_table::swap(redis, table, swaps).await,
            Backend::Memory(memory) => memory.swap_fields(table, swaps).await,
        }
    }
}
