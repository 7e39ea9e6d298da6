//! A PostgreSQL server of one's own, and the stores that agent frameworks keep in one.

mod server;
mod stores;

pub use ::postgres::Client;
pub use server::{Database, Server};
pub use stores::{Framework, Sessions};
