//! Runs SQL text in one round trip, with the result that the driver's two would give.
//!
//! A statement's first use takes the driver's way, which shows its parameters' types. Later uses
//! send it with its values at once, behind a [guard](super::guard). If the guard fails, nothing
//! has run, and the call takes the driver's way again.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hashlink::LruCache;
use postgres::types::Type;
use postgres::{Column, Error, GenericClient, Statement};

use super::call::{Call, Params};
use super::cancel::Canceller;
use super::guard::{Bindings, guard};
use super::session::Session;
use super::sql::{is_about_rows, is_safe_to_keep, may_be_nested, needs_no_description};
use super::wire::{Guard, Intent, Outcome, Wire};

/// How long the definitions of custom types and kept plans are trusted.
pub(super) const DEFINITIONS_LAST: Duration = Duration::from_secs(4);

/// These two bound a connection's memory of signatures.
const MOST_SIGNATURES: usize = 512;
const LONGEST_SQL: usize = 16 << 10;

/// Each refusal costs a round trip and a line in the server's log, so after this many a statement
/// always takes the driver's way.
const MOST_REFUSALS: u8 = 3;

/// A kept plan is given up sooner: its guard also fails for another tenant's table of the same shape.
const MOST_REFUSALS_IF_KEPT: u8 = 2;

/// Whether a call asks the server to keep its plan.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Plan {
    Fresh,
    Kept,
}

/// What is known of a statement's parameters.
#[derive(Clone, Default)]
struct Signature {
    types: Arc<[Type]>,
    guard: Option<Guard>,
    refusals: u8,
    /// Whether a parameter or a column has a type that the driver had to look up.
    has_custom_types: bool,
}

impl Signature {
    fn is_usable(&self) -> bool {
        (self.types.is_empty() || self.guard.is_some()) && self.refusals < MOST_REFUSALS
    }
}

/// A statement whose plan the server keeps.
#[derive(Clone)]
struct Kept {
    statement: Statement,
    guard: Guard,
    expires: Instant,
}

/// One connection's memory of the statements that it has run.
pub(crate) struct FastPath {
    pub(super) wire: Wire,
    pub(super) canceller: Arc<Canceller>,
    signatures: LruCache<Box<str>, Signature>,
    /// The statements that asked for a kept plan. One is prepared at its second use, since a reset
    /// may well come first.
    kept: LruCache<Box<str>, Option<Kept>>,
    /// The session's generation, for which `kept` holds.
    generation: u64,
}

impl FastPath {
    pub(super) fn new(session: &Session, kept_plans: usize) -> Self {
        Self {
            wire: session.wire.clone(),
            canceller: session.canceller.clone(),
            signatures: LruCache::new(MOST_SIGNATURES),
            kept: LruCache::new(kept_plans),
            generation: 0,
        }
    }

    /// Forgets all that rests on the definitions of custom types, which another session can change
    /// unnoticed. The next use of such a statement looks them up before it runs.
    pub(super) fn forget_definitions(&mut self) {
        (self.signatures).retain(|_, it| !it.is_usable() || !it.has_custom_types);
        self.kept.clear();
    }

    pub(super) fn run<C: Call>(
        &mut self,
        driver: &mut impl GenericClient,
        sql: &str,
        params: &Params<'_>,
        plan: Plan,
    ) -> Result<C::Output, Error> {
        let known = (self.signatures.get(sql).cloned())
            .or_else(|| needs_no_description(sql).then(Signature::default));
        let usable = (known.as_ref()).filter(|it| it.is_usable() && it.types.len() == params.len());
        let mut refusals = known.as_ref().map_or(0, |signature| signature.refusals);
        let kept = match plan {
            Plan::Kept if refusals < MOST_REFUSALS_IF_KEPT => self.look_up_kept(sql),
            _ => None,
        };
        let attempt = match (usable, &kept) {
            (Some(signature), None) => Some(self.run_unnamed::<C>(driver, sql, params, signature)),
            (
                Some(_),
                Some(Some(Kept {
                    statement, guard, ..
                })),
            ) => {
                let call = || C::prepared(driver, statement, params);
                Some(self.wire.with(guarded::<C>(Some(guard.clone())), call))
            }
            _ => None,
        };

        let first_error = match attempt {
            None => None,
            // The driver found that a value does not fit its remembered type.
            Some((Err(error), Outcome::Unsent)) => Some(error),
            Some((Err(error), Outcome::Refused)) => {
                refusals += 1;
                Some(error)
            }
            Some((result, _)) => return result,
        };
        let should_keep = usable.is_some() && kept.is_some() && refusals < MOST_REFUSALS_IF_KEPT;
        let prepared = self.prepare(driver, sql, should_keep);
        let statement = prepared.map_err(|error| match first_error {
            // Only the first call after a connection's end says why it ended.
            Some(first) if error.is_closed() => first,
            _ => error,
        })?;
        if should_keep && matches!(self.kept.peek(sql), Some(None)) {
            // It can have no guard, so it is not worth another look-up.
            refusals = MOST_REFUSALS_IF_KEPT;
        }
        self.learn(sql, &statement, refusals);
        C::prepared(driver, &statement, params)
    }

    /// Prepares `sql`, in place of any plan that was kept for it.
    fn prepare(
        &mut self,
        driver: &mut impl GenericClient,
        sql: &str,
        should_keep: bool,
    ) -> Result<Statement, Error> {
        // The names come first, so that a table that is made in between fails the guard.
        let names = match should_keep {
            true => Bindings::look_up(driver, sql)?,
            false => None,
        };
        let statement = driver.prepare(sql)?;
        if let Some(slot) = self.kept.get_mut(sql) {
            let guard = names.and_then(|names| guard(sql, statement.params(), names));
            *slot = guard.map(|guard| Kept {
                statement: statement.clone(),
                guard,
                expires: Instant::now() + DEFINITIONS_LAST,
            });
        }
        Ok(statement)
    }

    /// `None` if `sql` is new or must not be kept, and `Some(None)` if it is due to be prepared.
    fn look_up_kept(&mut self, sql: &str) -> Option<Option<Kept>> {
        let state = self.wire.lock();
        let (generation, is_behind_pooler) = (
            state.protocol.facts.generation,
            state.protocol.is_behind_pooler,
        );
        drop(state);
        if std::mem::replace(&mut self.generation, generation) != generation {
            self.kept.clear();
        }
        let unexpired = |plan: Option<Kept>| plan.filter(|it| Instant::now() < it.expires);
        let kept = self.kept.get(sql).cloned().map(unexpired);
        if kept.is_none() && !is_behind_pooler && is_safe_to_keep(sql) && may_be_nested(sql) {
            self.kept.insert(sql.into(), None);
        }
        kept
    }

    fn run_unnamed<C: Call>(
        &self,
        driver: &mut impl GenericClient,
        sql: &str,
        params: &Params<'_>,
        signature: &Signature,
    ) -> (Result<C::Output, Error>, Outcome) {
        let types = signature.types.iter().cloned();
        let params: Vec<_> = params.iter().copied().zip(types).collect();
        let call = || C::unnamed(driver, sql, &params);
        match self.wire.with(guarded::<C>(signature.guard.clone()), call) {
            // The look-up of a column's type failed.
            (Err(error), Outcome::Held(_)) if error.code().is_some() => {
                (Err(error), Outcome::Answered)
            }
            // The driver now knows the columns' types, and can read the rows.
            (_, Outcome::Held(reply)) => {
                let read = || C::unnamed(driver, "", &[]);
                let (result, _) = self.wire.with(Intent::Replay(reply), read);
                (result, Outcome::Answered)
            }
            ending => ending,
        }
    }

    fn learn(&mut self, sql: &str, statement: &Statement, refusals: u8) {
        if sql.len() > LONGEST_SQL || !is_about_rows(sql) {
            return;
        }
        let types = statement.params();
        let needs_guard = !types.is_empty() && refusals < MOST_REFUSALS;
        let mut all_types = (types.iter()).chain(statement.columns().iter().map(Column::type_));
        let signature = Signature {
            types: types.into(),
            guard: (needs_guard.then(|| guard(sql, types, Bindings::default()))).flatten(),
            refusals,
            has_custom_types: all_types.any(|kind| Type::from_oid(kind.oid()).is_none()),
        };
        self.signatures.insert(sql.into(), signature);
    }
}

fn guarded<C: Call>(guard: Option<Guard>) -> Intent {
    Intent::Guarded {
        guard,
        reads: C::READS,
    }
}

impl fmt::Debug for FastPath {
    // The statements are left out: their text can hold secrets.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FastPath")
            .field("known", &self.signatures.len())
            .field("kept", &self.kept.len())
            .finish_non_exhaustive()
    }
}
