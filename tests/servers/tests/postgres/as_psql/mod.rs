//! `from_url` and `from_env` beside the real `psql`, with the same string, variables and files.
//!
//! No case may leave the host or the port empty, or hand `psql` a password that is not escaped:
//! either would send it to a socket or a name that is not ours.

mod certificates;
mod generated;
mod rig;
mod table;
