//! The process in which the fault tests run their pool.

fn main() {
    server_tests::faults::run_client();
}
