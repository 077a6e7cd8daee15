//! Column values.

mod databases;
mod logical;
mod settings;
