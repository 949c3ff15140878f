//! What the benchmarks on real servers share.
