//! The limits of Appendix D, which skep lets a user set.

use std::ops::Index;

use serde_json::Value;

macro_rules! limits {
    (
        guards { $($guard:ident = $rate:expr,)* }
        settings { $($setting:ident = $value:expr,)* }
        hub_guards { $($hub_guard:ident = $hub_rate:expr,)* }
        hub_settings { $($hub_setting:ident = $hub_value:expr,)* }
    ) => {
        /// A limit. It is displayed by its name on the wire.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
        #[strum(serialize_all = "camelCase")]
        pub enum Limit { $($guard,)* $($setting,)* $($hub_guard,)* $($hub_setting,)* }

        const DEFAULTS: &[(Limit, u64)] = &[
            $((Limit::$guard, $rate),)* $((Limit::$setting, $value),)*
            $((Limit::$hub_guard, $hub_rate),)* $((Limit::$hub_setting, $hub_value),)*
        ];

        impl Limit {
            /// Whether `null` may lift it.
            fn is_guard(self) -> bool {
                matches!(self, $(Self::$guard)|* $(| Self::$hub_guard)*)
            }

            /// Whether only a hub has it.
            fn is_hubs(self) -> bool {
                matches!(self, $(Self::$hub_guard)|* $(| Self::$hub_setting)*)
            }
        }
    };
}

const DAY: u64 = 86_400;

limits! {
    guards {
        InboxMax = 1000, HopMax = 64, ThreadMax = 200, UserPerDay = 2000,
        PairBurst = 20, PairPerMinute = 30, PairPerHour = 300, PingPongAlternations = 100,
        TreePerMinute = 120, TreePerHour = 1200, GroupPerMinute = 60,
        Recipients = 16, FanOutMax = 32, FanOutTotal = 64,
        EndpointRetireS = DAY, EndpointRetireMax = 1000, HistoricAfterS = 3600,
    }
    settings {
        BodyBytes = 65_536, Attachments = 16, TextField = 512, NoteChars = 280,
        TtlDefaultS = 7 * DAY, TtlMaxS = 30 * DAY, PurgeAfterS = 7 * DAY,
        IdempotencyS = DAY, AuditKeepS = 30 * DAY, HandleBoundS = 30 * DAY,
        InboxPage = 100, WaitMaxS = 50, CausalWindowS = 120,
        PairBurstWindowS = 10, PingPongWindowS = 600, PingPongBlockS = 600, TreePauseS = 600,
        OnlineWithinS = 60, HookOnlineS = 300, HookIdleS = 1800, HookEndedGraceS = 30,
        RestartGraceS = 60, ListOfflineWithinS = DAY,
        InjectMessages = 5, InjectBytes = 7168, InjectHoldS = 10,
        PushBytes = 20_480, Pushes = 20, PushGapS = 30, PushQuietS = 3, PushGraceS = 6,
        StopBlocks = 3, DirectiveHolds = 5, DeferredShowS = 600, DeferredSettleMs = 2000,
        HandbackBytes = 16_384, StderrBytes = 1024, ActivityKeep = 5000, ActivitySummaryChars = 200,
        LineageMax = 16, DepthMax = 32, GrantTtlS = 7 * DAY, GroupIdleS = DAY,
        PolicyLoadsKept = 8, TitleRefreshTurns = 5,
        WakeDebounceS = 60, WakeBackoffMaxS = 900, WakeRefChars = 512, WakeEtaMaxS = 3600,
    }
    hub_guards {
        Machines = 16, Endpoints = 512, Sockets = 64, FrameBytes = 262_144, StoredBytes = 256 << 20,
        CallsPerMinute = 120, BridgeCallsPerMinute = 600, AccountCallsPerMinute = 1200,
        AcksPerMinute = 1200, AccountAcksPerMinute = 4800, RefusalsPerMinute = 10,
        ContactPerMinute = 10, ContactPerHour = 100, ContactPerDay = 200, ContactWakesPerHour = 0,
    }
    hub_settings {
        ClientMachineIdleS = 14 * DAY, HttpWaitS = 25, McpWaitS = 50, DeniedS = 3600,
    }
}

/// Where a count of unread messages stops, so that a flooded inbox slows nothing down.
pub const MAX_COUNT: usize = 1000;

/// This is far above any count or time, and still safe to multiply into milliseconds.
const LIFTED: u64 = 1 << 40;
const LARGEST: u64 = 1_000_000_000;

/// The value of each [`Limit`]. A lifted guard reads as a number that nothing reaches.
#[derive(Debug, Clone, PartialEq)]
pub struct Limits(Vec<u64>);

impl Default for Limits {
    fn default() -> Self {
        Self(DEFAULTS.iter().map(|(_, value)| *value).collect())
    }
}

impl Index<Limit> for Limits {
    type Output = u64;

    fn index(&self, limit: Limit) -> &u64 {
        &self.0[limit as usize]
    }
}

impl Limits {
    pub fn all() -> impl Iterator<Item = Limit> {
        DEFAULTS.iter().map(|(limit, _)| *limit)
    }

    /// Sets a limit to a number, or lifts it with null.
    pub fn set(&mut self, limit: Limit, value: &Value) -> Result<(), String> {
        let lifted = (value.is_null() && limit.is_guard()).then_some(LIFTED);
        let number = value.as_u64().filter(|number| *number <= LARGEST);
        self.0[limit as usize] = lifted.or(number).ok_or_else(|| {
            let or_null = if limit.is_guard() { ", or null" } else { "" };
            format!("`{limit}` is a whole number up to {LARGEST}{or_null}, not {value}")
        })?;
        Ok(())
    }

    pub fn is_lifted(&self, limit: Limit) -> bool {
        self[limit] == LIFTED
    }

    /// Gives a limit as a length.
    pub fn count(&self, limit: Limit) -> usize {
        self[limit].try_into().unwrap_or(usize::MAX)
    }

    /// How a refusal names the limit.
    pub fn cite(&self, limit: Limit) -> String {
        format!("the limit `{limit}` is {}", self[limit])
    }

    /// Gives the limits as `hello` reports them.
    pub fn report(&self, at_hub: bool) -> serde_json::Map<String, Value> {
        let value = |limit| (!self.is_lifted(limit)).then_some(self[limit]);
        let reported = Self::all().filter(|limit| at_hub || !limit.is_hubs());
        reported.map(|limit| (limit.to_string(), value(limit).into())).collect()
    }
}
