//! The state of a limit that pools share: who holds its slots, who needs one, and whom to ask.
//!
//! The ledger takes nothing from anyone. It *prompts* a pool, which then decides in a step of its
//! own. So no thread ever holds two pools' locks, and every slot moves through a drain counter.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::insight::LimitStatus;
use crate::policy::Time;

/// How many pools an error names.
const POOLS_NAMED: usize = 3;

/// A pool's number in a ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Member(u64);

/// A pool's claim to its next slot. The lowest is served first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Need {
    /// Usually how many connections the pool has.
    pub(super) rank: usize,
    pub(super) since: Time,
    /// Whether the pool's connects hang.
    pub(super) hangs: bool,
}

impl Need {
    /// The rank of a refill or a warm-up, which takes only slots that are free.
    pub(super) const REFILL: usize = usize::MAX;
}

/// Why a pool is asked to give up a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Demand {
    /// The limit was lowered.
    Excess,
    Need(Need),
}

/// What a pool last told the ledger.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Account {
    /// All that counts against the pool's own `max_size`.
    pub(super) held: usize,
    /// Those of them that are not on their way out.
    pub(super) staying: usize,
    /// Those that should be free in a moment.
    pub(super) closing: usize,
    /// Those that connects hold.
    pub(super) opening: usize,
    /// Those that connects or stuck calls hold.
    pub(super) unusable: usize,
    /// Whether its connects hang.
    pub(super) hangs: bool,
    /// Overdue calls that the pool has excused.
    pub(super) abandoned: usize,
    pub(super) need: Option<Need>,
    /// No connection of it became idle before this. `None` if it has none to give.
    pub(super) idle_since: Option<Time>,
    /// Whether it keeps its idle connection for now, and has set a timer to offer it later.
    pub(super) declined: bool,
    /// Whether it looks at the ledger whenever a connection returns.
    pub(super) watching: bool,
}

impl Account {
    fn has_overdue_calls(self) -> bool {
        self.abandoned > 0 || self.unusable > self.opening
    }
}

struct Record<P> {
    account: Account,
    peer: P,
    name: Arc<str>,
}

/// `P` is the way to prompt a pool. A pool is listed only while it holds or needs a slot.
pub(crate) struct Ledger<P> {
    max: usize,
    /// `None` follows `max`.
    max_abandoned: Option<usize>,
    members: u64,
    records: BTreeMap<Member, Record<P>>,
    held: usize,
    closing: usize,
    abandoned: usize,
    /// The unusable slots of the pools whose connects hang.
    hung: usize,
    /// Those of them that connects hold, and that will therefore be free or overdue in time.
    hung_connects: usize,
    needs: BTreeSet<(Need, Member)>,
    by_idleness: BTreeSet<(Time, Member)>,
    by_held: BTreeSet<(usize, Member)>,
    /// Those that could give but are not watching, by how many connections they have.
    unasked: BTreeSet<(usize, Member)>,
}

impl<P: Clone> Ledger<P> {
    pub(crate) fn new(max: usize) -> Self {
        Self {
            max,
            max_abandoned: None,
            members: 0,
            records: BTreeMap::new(),
            held: 0,
            closing: 0,
            abandoned: 0,
            hung: 0,
            hung_connects: 0,
            needs: BTreeSet::new(),
            by_idleness: BTreeSet::new(),
            by_held: BTreeSet::new(),
            unasked: BTreeSet::new(),
        }
    }

    pub(crate) fn set_max(&mut self, max: usize) {
        self.max = max;
    }

    pub(crate) fn set_max_abandoned(&mut self, calls: usize) {
        self.max_abandoned = Some(calls);
    }

    pub(super) fn join(&mut self) -> Member {
        self.members += 1;
        Member(self.members)
    }

    pub(super) fn update(&mut self, member: Member, account: Account, peer: &P, name: &Arc<str>) {
        if let Some(old) = self.records.remove(&member) {
            self.index(member, old.account, false);
        }
        if account.held + account.abandoned > 0 || account.need.is_some() {
            self.index(member, account, true);
            let (peer, name) = (peer.clone(), Arc::clone(name));
            self.records.insert(
                member,
                Record {
                    account,
                    peer,
                    name,
                },
            );
        }
    }

    /// Adds an account to the totals and indexes, or removes it.
    fn index(&mut self, member: Member, account: Account, add: bool) {
        let change = |total: usize, part| if add { total + part } else { total - part };
        self.held = change(self.held, account.held);
        self.closing = change(self.closing, account.closing);
        self.abandoned = change(self.abandoned, account.abandoned);
        if account.hangs {
            self.hung = change(self.hung, account.unusable);
            self.hung_connects = change(self.hung_connects, account.opening);
        }
        let is_unasked = account.idle_since.is_some() && !account.watching;
        let unasked = is_unasked.then_some(account.staying);
        let held = Some(account.held + account.abandoned);
        list(&mut self.needs, account.need, member, add);
        list(&mut self.by_idleness, account.idle_since, member, add);
        list(&mut self.by_held, held, member, add);
        list(&mut self.unasked, unasked, member, add);
    }

    /// The needs that may be met, the most urgent first.
    ///
    /// Pools whose connects hang get half of the slots between them. Otherwise they would take
    /// every slot in turn, and keep it for a connect timeout.
    ///
    /// Stuck calls can fill that half for good, so one such pool may connect all the same. It must
    /// have no overdue call itself, or each attempt could cost the limit another slot.
    fn needs(&self) -> impl Iterator<Item = (Need, Member)> {
        let mut room_to_hang = 0..self.half().saturating_sub(self.hung + self.stuck());
        let mut is_first = self.hung_connects == 0;
        self.needs.iter().copied().filter(move |(need, member)| {
            if !need.hangs {
                return true;
            }
            let may_connect = room_to_hang.next().is_some()
                || (is_first && !self.records[member].account.has_overdue_calls());
            is_first &= !may_connect;
            may_connect
        })
    }

    /// Whether it is this pool's turn, and a slot is free.
    pub(super) fn may_take(&self, member: Member) -> bool {
        self.size() < self.max && self.needs().next().map(|(_, first)| first) == Some(member)
    }

    /// Whether this pool's need must wait until some connect that hangs has ended.
    pub(super) fn is_held_back(&self, member: Member) -> bool {
        self.records[&member].account.hangs && self.needs().all(|(_, other)| other != member)
    }

    /// Whether this pool's connects and stuck calls, which may never end, hold half of the slots.
    pub(super) fn has_half_unusable(&self, account: Account) -> bool {
        let stuck = account.abandoned.min(self.stuck());
        account.unusable + stuck >= self.half()
    }

    /// The most urgent demand that no free slot and no close under way will meet.
    pub(super) fn demand(&self) -> Option<Demand> {
        let Some(coming) = self
            .max
            .saturating_add(self.closing)
            .checked_sub(self.size())
        else {
            return Some(Demand::Excess);
        };
        let (need, _) = self.needs().nth(coming)?;
        (need.rank < Need::REFILL).then_some(Demand::Need(need))
    }

    /// Whether another pool, which has not declined, may have a connection idle since before
    /// `time`.
    pub(super) fn has_longer_idle(&self, member: Member, time: Time) -> bool {
        let idlest = self.by_idleness.iter().find(|(_, other)| *other != member);
        idlest.is_some_and(|&(since, other)| since < time && !self.has_declined(other))
    }

    fn has_declined(&self, member: Member) -> bool {
        self.records[&member].account.declined
    }

    /// Whether a slot may come without any borrower returning a connection.
    pub(super) fn may_free_a_slot(&self) -> bool {
        self.size() - self.closing < self.max || !self.by_idleness.is_empty()
    }

    /// The pools that should take a step: one that may take a slot, and one that may give one up.
    /// Each updates its account in that step, which prompts the next.
    pub(crate) fn prompts(&self) -> impl Iterator<Item = P> {
        let taker = self.needs().next().filter(|_| self.size() < self.max);
        let giver = self.demand().and_then(|demand| {
            let least = match demand {
                Demand::Excess => 0,
                Demand::Need(Need { rank: 0, .. }) => 1,
                Demand::Need(need) => need.rank + 2,
            };
            let largest = self
                .unasked
                .last()
                .filter(|&&(staying, _)| staying >= least);
            let idlest = self.by_idleness.first().map(|&(_, member)| member);
            let idlest = idlest.filter(|&member| !self.has_declined(member));
            idlest.or(largest.map(|&(_, member)| member))
        });
        let members = taker.map(|(_, member)| member).into_iter().chain(giver);
        members.map(|member| self.records[&member].peer.clone())
    }

    /// Overdue calls that their pools excuse, but the limit does not.
    fn stuck(&self) -> usize {
        (self.abandoned).saturating_sub(self.max_abandoned.unwrap_or(self.max))
    }

    fn half(&self) -> usize {
        self.max.div_ceil(2)
    }

    fn size(&self) -> usize {
        self.held + self.stuck()
    }

    pub(crate) fn status(&self) -> LimitStatus {
        let largest = self.by_held.iter().rev().take(POOLS_NAMED);
        let named = |&(held, member)| (self.records[&member].name.to_string(), held);
        LimitStatus {
            size: self.size(),
            max_size: self.max,
            abandoned: self.abandoned - self.stuck(),
            pools: self.records.len(),
            is_contended: self
                .needs()
                .next()
                .is_some_and(|(need, _)| need.rank < Need::REFILL),
            largest: largest.filter(|(held, _)| *held > 0).map(named).collect(),
        }
    }
}

/// Adds a pool to an index or removes it, if it has a key there.
fn list<K: Ord>(index: &mut BTreeSet<(K, Member)>, key: Option<K>, member: Member, add: bool) {
    match key {
        Some(key) if add => _ = index.insert((key, member)),
        Some(key) => _ = index.remove(&(key, member)),
        None => {}
    }
}
