//! The `metrics` feature.

mod publisher;
