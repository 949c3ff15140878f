//! Each model is one race. `planted-bugs.txt` has the bugs that each must catch.

mod bounds;
mod disciplines;
mod drain;
mod failed_connects;
mod fast_path;
mod rig;
mod sharing;
mod timer;
mod wake_ups;
mod workers;
