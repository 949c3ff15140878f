//! The harness does what the other tests trust it to do.

mod proxy;
mod servers;
