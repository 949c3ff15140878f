//! The r2d2 adapter, with the managers of r2d2_sqlite, diesel and redis.

mod adapter;
mod in_memory;
mod on_diesel;
mod on_redis;
mod on_sqlite;

use std::panic::{self, AssertUnwindSafe};

use ebbpool::{Manager, Pool};

fn panic_while_borrowing(pool: &Pool<impl Manager>) {
    let conn = pool.get().unwrap();
    let borrower = AssertUnwindSafe(move || {
        let _held = conn;
        panic!("a borrower's bug");
    });
    panic::catch_unwind(borrower).unwrap_err();
}
