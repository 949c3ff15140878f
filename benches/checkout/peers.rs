//! One in-memory connection under each of the three pools, with their default settings.

use std::convert::Infallible;
use std::thread;
use std::time::Duration;

use ebbpool::Release;

/// A connection that is only a number. Its ping takes one `round_trip`.
#[derive(Clone, Copy)]
pub struct Memory {
    pub round_trip: Duration,
    pub release: Release,
}

impl Memory {
    pub const REUSED: Self = Self::new(Duration::ZERO, Release::Reuse);

    pub const fn new(round_trip: Duration, release: Release) -> Self {
        Self {
            round_trip,
            release,
        }
    }

    pub fn ebbpool(self, size: usize) -> ebbpool::Pool<Self> {
        ebbpool::Pool::builder(self).max_size(size).build().unwrap()
    }

    pub fn r2d2(self, size: usize) -> r2d2::Pool<Self> {
        r2d2::Pool::builder()
            .max_size(size as u32)
            .build(self)
            .unwrap()
    }

    pub fn pool_mod(self, size: usize) -> pool_mod::Pool<Self> {
        pool_mod::Pool::builder(self)
            .max_size(size)
            .build()
            .unwrap()
    }

    fn ping(self) -> Result<(), Infallible> {
        pause(self.round_trip);
        Ok(())
    }
}

#[inline]
pub fn pause(time: Duration) {
    if !time.is_zero() {
        thread::sleep(time);
    }
}

impl ebbpool::Manager for Memory {
    type Connection = u64;
    type Error = Infallible;

    fn connect(&self, _: Duration) -> Result<u64, Infallible> {
        Ok(0)
    }

    fn check(&self, _: &mut u64, _: Duration) -> Result<(), Infallible> {
        self.ping()
    }

    fn on_release(&self, _: &mut u64) -> Release {
        self.release
    }
}

impl r2d2::ManageConnection for Memory {
    type Connection = u64;
    type Error = Infallible;

    fn connect(&self) -> Result<u64, Infallible> {
        Ok(0)
    }

    fn is_valid(&self, _: &mut u64) -> Result<(), Infallible> {
        self.ping()
    }

    fn has_broken(&self, _: &mut u64) -> bool {
        false
    }
}

impl pool_mod::Manager for Memory {
    type Resource = u64;
    type Error = Infallible;

    fn create(&self) -> Result<u64, Infallible> {
        Ok(0)
    }

    fn recycle(&self, _: &mut u64) -> Result<(), Infallible> {
        self.ping()
    }
}
