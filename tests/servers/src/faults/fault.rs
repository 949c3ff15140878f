//! The faults.

use std::thread::sleep;
use std::time::Duration;

use super::Rig;
use super::protocol::{Contender, Moment, Order, now};
use super::target::IDLE_TIMEOUT;
use crate::{PASSWORD, Process};

/// The connections that a full server allows.
pub const FEW: usize = 2;

/// Long enough for the last resets to end.
const LULL: Duration = Duration::from_millis(100);
/// Long enough for a `get` to time out.
const OUTAGE: Duration = Duration::from_millis(1500);
/// Long enough for a check, a close or a connect to time out as well.
const HANG: Duration = Duration::from_secs(3);

/// Something that goes wrong under load, and is then put right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The server is down for 1.5 s.
    Restart,
    /// The server ends every connection.
    KilledConnections,
    /// The same in a pause of the load that is shorter than `check_after`.
    KilledWhileIdle,
    /// The load pauses until the server has ended every connection for being idle.
    IdleTimeout,
    /// Every backend freezes for 3 s, just before its connection is released. New ones work.
    FrozenBackends,
    /// Every link goes silent just before its connection is released, and is cut 3 s later. New
    /// ones work.
    SilentLinks,
    /// Every link, open or new, is silent for 3 s.
    Partition,
    /// The connections are ended, and for 3 s every new one stalls for good in its handshake.
    StalledHandshakes,
    /// The connections are ended, and for 3 s the server allows only [`FEW`].
    ConnectionLimit,
    /// The connections are ended, and for 1.5 s the server wants another password.
    ChangedPassword,
    /// The connections are ended, and for 1.5 s the client can open no descriptor.
    NoDescriptors,
}

impl Fault {
    /// Each of them.
    pub const ALL: [Self; 11] = [
        Self::Restart,
        Self::KilledConnections,
        Self::KilledWhileIdle,
        Self::IdleTimeout,
        Self::FrozenBackends,
        Self::SilentLinks,
        Self::Partition,
        Self::StalledHandshakes,
        Self::ConnectionLimit,
        Self::ChangedPassword,
        Self::NoDescriptors,
    ];

    /// Causes the fault and lifts it. Returns when it began.
    pub(super) fn inflict(self, rig: &Rig) -> Moment {
        let (server, proxy) = (&rig.server, &rig.proxy);
        let mut began = now();
        match self {
            Self::Restart => {
                server.stop();
                sleep(OUTAGE);
                server.start();
            }
            Self::KilledConnections => rig.kill_connections(),
            Self::KilledWhileIdle => {
                rig.order(Order::StopLoad);
                sleep(LULL);
                began = now();
                rig.kill_connections();
                rig.order(Order::StartLoad);
            }
            Self::IdleTimeout => {
                server.set_idle_timeout(IDLE_TIMEOUT);
                rig.suffer(Self::KilledConnections);
                rig.order(Order::StopLoad);
                began = now();
                server.wait_out_idle_timeout();
                server.set_idle_timeout(Duration::ZERO);
                rig.order(Order::StartLoad);
            }
            Self::FrozenBackends => {
                let freeze = || server.backends().into_iter().map(Process::freeze).collect();
                let _frozen: Vec<_> = rig.before_release(freeze);
                began = now();
                sleep(HANG);
            }
            Self::SilentLinks => {
                rig.before_release(|| proxy.silence_open_links());
                began = now();
                sleep(HANG);
                proxy.cut_silent_links();
            }
            Self::Partition => {
                proxy.silence();
                sleep(HANG);
                proxy.resume();
            }
            Self::StalledHandshakes => {
                proxy.stall_handshakes(1);
                rig.kill_connections();
                sleep(HANG);
                proxy.resume_new_links();
                // `postgres` cannot time a handshake. With no call abandoned, or with more begun
                // after each `invalidate`, these would hold every slot for good.
                if let Contender::Strict | Contender::Restless { .. } = rig.contender {
                    proxy.cut_silent_links();
                }
            }
            Self::ConnectionLimit => {
                server.limit_connections(Some(FEW));
                rig.kill_connections();
                began = now();
                sleep(HANG);
                server.limit_connections(None);
            }
            Self::ChangedPassword => {
                server.set_password("another");
                rig.kill_connections();
                sleep(OUTAGE);
                server.set_password(PASSWORD);
            }
            Self::NoDescriptors => {
                rig.order(Order::DenyDescriptors);
                rig.kill_connections();
                sleep(OUTAGE);
                rig.order(Order::AllowDescriptors);
            }
        }
        began
    }
}
