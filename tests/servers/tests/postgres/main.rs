//! The PostgreSQL adapter, on real servers.

mod cache;
mod connecting;
mod connection_strings;
mod diagnosis;
mod examples;
mod pgbouncer;
mod recovery;
mod reset;
mod setup;
mod support;
