//! A pool's side of a shared limit: when it may take a slot, and when it gives one up.
//!
//! It gives up an idle connection once that has been idle for as long as a connect takes. It gives
//! up a busy one as it returns, to a pool that has none or at least two fewer. That connection must
//! have been open for twenty times as long, so that busy pools spend little time reconnecting.

use std::sync::Arc;
use std::time::Duration;

use super::calls::Priority;
use super::ledger::{Account, Demand, Ledger, Member, Need};
use super::placement::Origin;
use super::slots::Phase;
use super::{Core, Entry, Host};
use crate::insight::LimitStatus;
use crate::policy::Time;

/// A pool that has served none of its waiters for this long ranks as if it had no connection.
const STARVING: Duration = Duration::from_millis(100);

/// Why a pool got no slot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Refusal {
    /// Its own connects and stuck calls hold half of the limit.
    HalfUnusable,
    /// Its connects hang, and pools like it hold half of the limit.
    Hanging,
    /// None is free, but one may come from a close or an idle connection.
    NoneFree,
    /// Only a borrower could free one.
    AllLent,
}

impl Refusal {
    /// Whether the limit is full. Otherwise the fault is with the pool's own server.
    pub(super) fn blames_limit(self) -> bool {
        matches!(self, Self::NoneFree | Self::AllLent)
    }
}

pub(crate) struct Membership<H: Host> {
    limit: H::Limit,
    peer: H::Peer,
    member: Member,
    name: Arc<str>,
    /// The pool's account as the ledger has it.
    reported: Account,
    /// The pool's unmet need for a slot, as of the current or the last step.
    need: Option<Need>,
    /// Why that need was not met.
    refused: Option<Refusal>,
    /// Since when it has waited for its turn among the pools whose connects hang.
    held_back_since: Option<Time>,
    /// Whether its last request for a slot found the limit full, however long ago.
    found_full: bool,
    /// Whether this step must offer idle connections to the other pools.
    must_offer: bool,
    /// When a connection that it has declined to give up will have been idle for long enough.
    offer_at: Time,
    /// When it last got a slot, or served a waiter.
    last_progress: Time,
}

impl<H: Host> Membership<H> {
    pub(crate) fn new(limit: H::Limit, peer: H::Peer, name: Arc<str>) -> Self {
        Self {
            member: H::with_ledger(&limit, Ledger::join),
            limit,
            peer,
            name,
            reported: Account::default(),
            need: None,
            refused: None,
            held_back_since: None,
            found_full: false,
            must_offer: false,
            offer_at: Time::NEVER,
            last_progress: Time::ZERO,
        }
    }

    pub(super) fn on_prompt(&mut self) {
        self.must_offer = true;
    }

    /// A connection may have become idle, or been so for long enough.
    pub(super) fn on_change(&mut self) {
        self.must_offer |= self.reported.watching;
    }

    pub(super) fn on_progress(&mut self, now: Time) {
        self.last_progress = now;
    }

    pub(super) fn next_deadline(&self) -> Time {
        self.offer_at
    }

    pub(super) fn status(&self) -> LimitStatus {
        H::with_ledger(&self.limit, |ledger| ledger.status())
    }

    /// Brings the ledger up to date, and lets `decide` change the account under the same lock.
    fn visit<R>(
        &mut self,
        mut account: Account,
        prompts: &mut Vec<H::Peer>,
        decide: impl FnOnce(&Ledger<H::Peer>, &mut Account) -> R,
    ) -> R {
        H::with_ledger(&self.limit, |ledger| {
            ledger.update(self.member, account, &self.peer, &self.name);
            self.reported = account;
            let decision = decide(ledger, &mut account);
            if account != self.reported {
                ledger.update(self.member, account, &self.peer, &self.name);
                self.reported = account;
            }
            // The prompts from an earlier visit in this step are out of date.
            prompts.clear();
            prompts.extend(ledger.prompts());
            decision
        })
    }
}

impl<H: Host> Core<H> {
    pub(super) fn refusal(&self) -> Option<Refusal> {
        self.share.as_ref()?.refused
    }

    pub(super) fn found_limit_full(&self) -> bool {
        self.share.as_ref().is_some_and(|share| share.found_full)
    }

    /// Whether another pool may be owed a slot of this one's.
    pub(super) fn is_watching_limit(&self) -> bool {
        self.share
            .as_ref()
            .is_some_and(|share| share.reported.watching)
    }

    fn can_give(&self) -> bool {
        self.inventory.open() > 0 && !self.config.holds_data
    }

    /// Whether a connect is slow now, or the last one failed slowly.
    fn connects_hang(&self) -> bool {
        let connects = self.calls.connects();
        connects.all() > connects.on_time || self.connector.failed_slowly()
    }

    /// Whether only a connect can show that its server is back.
    fn needs_retry(&self) -> bool {
        self.connector.failed_slowly() && self.inventory.staying() == 0 && !self.closed
    }

    /// A pool that was held back keeps its place until it has made one attempt, even if its callers
    /// leave. Otherwise hung pools that always have a caller would get every turn.
    pub(super) fn awaits_turn(&self) -> bool {
        let since = self.share.as_ref().and_then(|share| share.held_back_since);
        since.is_some() && self.needs_retry()
    }

    /// The pool as it is, with what it last said about giving.
    fn account(&self, share: &Membership<H>) -> Account {
        let (slots, closes, reported) = (&self.inventory, self.calls.closes(), share.reported);
        let can_give = self.can_give();
        let idle_since = reported
            .idle_since
            .or((!reported.watching).then_some(self.now.exact));
        Account {
            held: slots.held(),
            staying: slots.staying(),
            closing: slots[Phase::Closing] - closes.slow - closes.stalled,
            opening: slots[Phase::Opening],
            unusable: slots[Phase::Opening] + slots.stuck(),
            hangs: self.connects_hang(),
            abandoned: slots.abandoned(),
            need: share.need,
            idle_since: idle_since.filter(|_| can_give),
            declined: reported.declined && can_give,
            watching: reported.watching && can_give,
        }
    }

    /// Runs `act` if the pool shares a limit.
    fn with_share<R>(&mut self, act: impl FnOnce(&mut Self, &mut Membership<H>) -> R) -> Option<R> {
        let mut share = self.share.take()?;
        let result = act(self, &mut share);
        self.share = Some(share);
        Some(result)
    }

    /// Takes a slot of the shared limit for a connect, or else joins the queue for one.
    pub(super) fn take_shared_slot(&mut self, priority: Priority) -> bool {
        let taken = self.with_share(|core, share| {
            if share.refused.is_some() {
                return false;
            }
            let (now, account, member) = (core.now.exact, core.account(share), share.member);
            let unserved_for = (core.waiters.oldest_wait(now)).min(now - share.last_progress);
            let held_back_since = share.held_back_since.filter(|_| core.needs_retry());
            let rank = if held_back_since.is_some() {
                0
            } else if priority == Priority::Background || core.waiters.is_empty() {
                // Warm-ups would take each other's idle connections, and their own, without end.
                Need::REFILL
            } else if unserved_for >= STARVING {
                // Its connections may all be lent for good, as to IMAP's `IDLE`.
                0
            } else {
                account.staying
            };
            let old = share.reported.need.filter(|need| need.rank == rank);
            let since = held_back_since.unwrap_or(old.map_or(now, |old| old.since));
            let hangs = account.hangs;
            let need = Some(Need { rank, since, hangs });
            let prompts = &mut core.effects.prompts;
            share.refused = share.visit(Account { need, ..account }, prompts, |ledger, account| {
                if ledger.has_half_unusable(*account) {
                    account.need = None;
                    return Some(Refusal::HalfUnusable);
                }
                if ledger.is_held_back(member) {
                    return Some(Refusal::Hanging);
                }
                if !ledger.may_take(member) {
                    return Some(match ledger.may_free_a_slot() {
                        true => Refusal::NoneFree,
                        false => Refusal::AllLent,
                    });
                }
                (account.held, account.need) = (account.held + 1, None);
                account.opening += 1;
                account.unusable += 1;
                None
            });
            share.need = share.reported.need;
            share.found_full = share.refused.is_some_and(Refusal::blames_limit);
            match share.refused {
                None => (share.held_back_since, share.last_progress) = (None, now),
                Some(Refusal::Hanging) if core.needs_retry() => {
                    share.held_back_since = Some(since);
                    share.need = share.need.map(|need| Need { rank: 0, ..need });
                }
                Some(_) => {}
            }
            share.refused.is_none()
        });
        taken.unwrap_or(true)
    }

    /// Marks a connection that is being returned to drain, if another pool is owed its slot.
    pub(super) fn offer_returned(&mut self, entry: &Entry<H>) {
        let closes_anyway = self.inventory.drain() > 0;
        if closes_anyway || !self.is_watching_limit() {
            return;
        }
        self.with_share(|core, share| {
            let (now, account, member) = (core.now.exact, core.account(share), share.member);
            let (tenure, opened) = (20 * core.connect_time(), entry.identity().opened);
            let gives = share.visit(account, &mut core.effects.prompts, |ledger, account| {
                let due = match ledger.demand() {
                    _ if ledger.has_longer_idle(member, now) => Time::NEVER,
                    Some(Demand::Excess) => now,
                    // The connection itself meets the pool's own need.
                    Some(Demand::Need(need)) if account.need == Some(need) => Time::NEVER,
                    Some(Demand::Need(need)) if account.staying >= need.rank + 2 => opened + tenure,
                    // Wait a while, so that a pool with more connections can give first.
                    Some(Demand::Need(Need { rank: 0, since, .. })) => opened.max(since) + tenure,
                    _ => Time::NEVER,
                };
                give_if(due <= now, account)
            });
            if gives {
                core.inventory.cut_to(account.staying - 1);
            }
        });
    }

    /// Gives up the idle connections that other pools are owed.
    pub(super) fn offer_idle_connections(&mut self) {
        self.with_share(|core, share| {
            // The rest of the step asks again for the slots that it wants.
            let need = share.need.take();
            share.refused = None;
            if std::mem::take(&mut share.must_offer) {
                while core.offer_idlest(share, need) {}
            }
        });
    }

    /// Each step ends with this. One that changes nothing leaves the shared lock alone.
    pub(super) fn report_to_limit(&mut self) {
        self.with_share(|core, share| {
            share.held_back_since.take_if(|_| !core.needs_retry());
            if core.waiters.is_empty() && !core.connector.is_warming() {
                let awaits_turn = share.held_back_since.is_some();
                share.need = (share.need).filter(|need| awaits_turn || need.rank == Need::REFILL);
                share.refused = None;
            }
            let account = core.account(share);
            if !account.watching {
                share.offer_at = Time::NEVER;
            }
            if account != share.reported {
                share.visit(account, &mut core.effects.prompts, |_, _| ());
            }
        });
    }

    /// Closes the longest-idle connection if another pool is owed its slot. Returns whether it did.
    fn offer_idlest(&mut self, share: &mut Membership<H>, need: Option<Need>) -> bool {
        // The flush bars returns, so a connection that it misses comes back under the lock. If
        // callers wait, returns are barred already, and what is in the idle queue is for them.
        if self.waiters.is_empty() {
            let flushed = self.circulation.flush();
            self.put_away_unused(flushed);
        }
        let (now, member) = (self.now.exact, share.member);
        let account = Account {
            need,
            ..self.account(share)
        };
        let is_spare = self.waiters.is_empty() || self.headroom() == 0;
        let (can_give, connect_time) = (self.can_give(), self.connect_time());
        let idle_since = self.reserve.idle_since().filter(|_| is_spare && can_give);
        let mut offer_at = Time::NEVER;
        let gives = share.visit(account, &mut self.effects.prompts, |ledger, account| {
            let demand = ledger.demand().filter(|_| can_give);
            (account.watching, account.declined) = (demand.is_some(), false);
            account.idle_since = idle_since.or((can_give && demand.is_none()).then_some(now));
            let Some((demand, idle_since)) = demand.zip(idle_since) else {
                return false;
            };
            if now < idle_since + connect_time && demand != Demand::Excess {
                (account.declined, offer_at) = (true, idle_since + connect_time);
                return false;
            }
            give_if(!ledger.has_longer_idle(member, idle_since), account)
        });
        share.offer_at = offer_at;
        if gives {
            self.inventory.cut_to(account.staying - 1);
            let entry = self.reserve.take_idlest().expect("one is idle");
            self.put_away(entry, Origin::Unused);
        }
        gives
    }

    /// About how long it would take to open a connection again.
    fn connect_time(&self) -> Duration {
        (self.calls.usual_connect()).clamp(Duration::from_millis(1), Duration::from_millis(100))
    }
}

/// Counts the close in the ledger at once, so that no other pool meets the same demand.
fn give_if(gives: bool, account: &mut Account) -> bool {
    account.closing += usize::from(gives);
    gives
}
