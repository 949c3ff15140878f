//! The driver's prepared statements, kept so that a session that lacks one can be given it again.
//!
//! A reset drops every statement, the driver's own look-ups of types among them. Behind a pooler
//! the next transaction may run in another session, where the same name means something else.

use std::collections::HashMap;

use super::message::Column;

pub(super) type Name = Box<[u8]>;

#[derive(Default)]
pub(super) struct Prepared {
    pub(super) sql: Box<[u8]>,
    pub(super) only_reads: bool,
    /// The body of its ParameterDescription, which is also how a Parse declares types.
    pub(super) parameters: Box<[u8]>,
    pub(super) columns: Vec<Column>,
    pub(super) is_in_session: bool,
}

#[derive(Default)]
pub(super) struct Statements(HashMap<Name, Prepared>);

impl Statements {
    pub(super) fn get(&mut self, name: &[u8]) -> Option<&mut Prepared> {
        self.0.get_mut(name)
    }

    pub(super) fn insert(&mut self, name: Name, statement: Prepared) {
        self.0.insert(name, statement);
    }

    pub(super) fn remove(&mut self, name: &[u8]) -> Option<Prepared> {
        self.0.remove(name)
    }

    /// Notes that the session has dropped them all.
    pub(super) fn deallocate(&mut self) {
        for statement in self.0.values_mut() {
            statement.is_in_session = false;
        }
    }
}
