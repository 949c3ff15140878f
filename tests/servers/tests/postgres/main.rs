//! The PostgreSQL adapter, on real servers.

mod as_psql;
mod cache;
mod connecting;
mod connection_strings;
mod deadlines;
mod diagnosis;
mod differential;
mod driver;
mod examples;
mod failover;
mod fast_path;
mod leftovers;
mod pgbouncer;
mod recovery;
mod reset;
mod setup;
mod startup;
mod support;
