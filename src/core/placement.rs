//! Where a connection goes when nobody holds it.

use crate::insight::CloseReason;
use crate::manager::Release;

/// How a loan ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Return {
    Released(Release),
    Close(CloseReason),
}

/// Where a connection comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    Returned(Return),
    /// From a connect or a check.
    Verified,
    /// From the reset after a release.
    Reset,
    /// From the idle queue or the reserve, for a caller.
    Wanted,
    /// From the idle queue or the reserve, for nobody.
    Unused,
}

/// The state of a connection and of its pool.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Facts {
    pub(super) pool_closed: bool,
    pub(super) draining: bool,
    pub(super) someone_waits: bool,
    /// Whether the congestion guard lets no more circulate, this one aside.
    pub(super) at_ceiling: bool,
    pub(super) invalidated: bool,
    pub(super) expired: bool,
    pub(super) used_up: bool,
    /// Whether another has died since this one was verified.
    pub(super) suspect: bool,
    /// Whether it was verified longer ago than `check_after`.
    pub(super) stale: bool,
    /// Whether it is due for a keepalive, or for a reset that was put off.
    pub(super) ping_due: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    Lend,
    /// In the idle queue.
    Queue,
    /// In the reserve.
    Park,
    Check,
    Reset,
    Close(CloseReason),
}

pub(super) fn place(origin: Origin, facts: Facts) -> Place {
    use {CloseReason as Why, Origin::*, Return::Released};
    match origin {
        Returned(Return::Close(reason)) => Place::Close(reason),
        Returned(Released(Release::Broken)) => Place::Close(Why::Broken),
        Returned(Released(Release::Retire)) => Place::Close(Why::Retired),
        _ if facts.pool_closed => Place::Close(Why::PoolClosed),
        _ if facts.invalidated => Place::Close(Why::Invalidated),
        _ if facts.expired => Place::Close(Why::MaxLifetime),
        _ if facts.used_up => Place::Close(Why::MaxUses),
        _ if facts.draining => Place::Close(Why::Drained),
        Returned(Released(Release::Reset)) => Place::Reset,
        _ if facts.suspect => Place::Check,
        Unused if facts.ping_due => Place::Check,
        _ if facts.at_ceiling => Place::Park,
        // Even if it is stale already, or a `check_after` of zero would never lend anything.
        Verified | Reset if facts.someone_waits => Place::Lend,
        _ if facts.stale => Place::Park,
        Verified | Unused => Place::Park,
        Returned(_) | Reset => Place::Queue,
        Wanted => Place::Lend,
    }
}

#[cfg(test)]
mod tests {
    use super::Origin::*;
    use super::*;

    const REUSED: Origin = Returned(Return::Released(Release::Reuse));
    const DIRTY: Origin = Returned(Return::Released(Release::Reset));

    fn every_case() -> impl Iterator<Item = (Origin, Facts, Place)> {
        let facts = |bits: u32| {
            let bit = |place: u32| bits >> place & 1 == 1;
            Facts {
                pool_closed: bit(0),
                draining: bit(1),
                someone_waits: bit(2),
                at_ceiling: bit(3),
                invalidated: bit(4),
                expired: bit(5),
                used_up: bit(6),
                suspect: bit(7),
                stale: bit(8),
                ping_due: bit(9),
            }
        };
        let origins = [REUSED, DIRTY, Verified, Reset, Wanted, Unused];
        let cases = (0..1 << 10).flat_map(move |bits| origins.map(|origin| (origin, facts(bits))));
        cases.map(|(origin, facts)| (origin, facts, place(origin, facts)))
    }

    #[test]
    fn a_connection_closes_exactly_when_there_is_a_reason() {
        for (origin, f, place) in every_case() {
            let doomed = f.pool_closed || f.draining || f.invalidated || f.expired || f.used_up;
            assert_eq!(matches!(place, Place::Close(_)), doomed, "{origin:?} {f:?}");
        }
    }

    #[test]
    fn only_a_clean_and_verified_connection_under_the_ceiling_reaches_a_borrower() {
        for (origin, f, place) in every_case() {
            let just_verified = place == Place::Lend && matches!(origin, Verified | Reset);
            let fit = origin != DIRTY && !f.suspect && !f.at_ceiling && (!f.stale || just_verified);
            let lendable = matches!(place, Place::Lend | Place::Queue);
            assert!(fit || !lendable, "{origin:?} {f:?}");
        }
    }

    #[test]
    fn the_reserve_gets_no_dirty_or_suspect_connection() {
        for (origin, f, _) in every_case().filter(|case| case.2 == Place::Park) {
            assert!(origin != DIRTY && !f.suspect, "{origin:?} {f:?}");
        }
    }
}
