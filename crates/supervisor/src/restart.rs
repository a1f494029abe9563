//! `--restart`: after which endings a guest is started again, and how soon. Pure.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Ending;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// After a run this long, earlier failures no longer count.
const STEADY: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Policy {
    #[default]
    No,
    /// At most this many times in a row.
    OnFailure(Option<u32>),
    Always,
}

impl FromStr for Policy {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let most = text.strip_prefix("on-failure:").map(str::parse);
        match (text, most) {
            ("no" | "never", _) => Ok(Self::No),
            ("on-failure", _) => Ok(Self::OnFailure(None)),
            (_, Some(Ok(most @ 1..))) => Ok(Self::OnFailure(Some(most))),
            // No guest outlives the host, which is all that tells these two apart.
            ("always" | "unless-stopped", _) => Ok(Self::Always),
            _ => Err("use no, on-failure, always, or a limit such as on-failure:3"),
        }
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::No => to.write_str("no"),
            Self::OnFailure(None) => to.write_str("on-failure"),
            Self::OnFailure(Some(most)) => write!(to, "on-failure:{most}"),
            Self::Always => to.write_str("always"),
        }
    }
}

#[derive(Default)]
pub struct BackOff {
    in_a_row: u32,
}

impl BackOff {
    /// The pause before the next run, if there is to be one. The last was up for `uptime`.
    pub fn after(&mut self, policy: Policy, ending: &Ending, uptime: Duration) -> Option<Duration> {
        if uptime >= STEADY {
            self.in_a_row = 0;
        }
        let is_wanted = match policy {
            Policy::No => false,
            Policy::OnFailure(most) => {
                (ending.exit_code != 0 || ending.rebooted)
                    && most.is_none_or(|most| self.in_a_row < most)
            }
            Policy::Always => true,
        };
        let pause = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(self.in_a_row));
        self.in_a_row = self.in_a_row.saturating_add(1);
        (is_wanted && !ending.stuck).then_some(pause.min(LONGEST_PAUSE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pauses(policy: &str, ending: &Ending, uptimes: &[u64]) -> Vec<u64> {
        let (mut back_off, policy) = (BackOff::default(), policy.parse().unwrap());
        let pause = |&seconds| back_off.after(policy, ending, Duration::from_secs(seconds));
        (uptimes.iter().map_while(pause).map(|it| it.as_secs())).collect()
    }

    #[test]
    fn pauses_double_up_to_a_minute_until_a_run_lasts() {
        let uptimes = [0, 1, 2, 0, 0, 0, 59, 0, 60, 0];
        let expected = [1, 2, 4, 8, 16, 32, 60, 60, 1, 2];
        assert_eq!(pauses("always", &Ending::crashed(""), &uptimes), expected);
        assert_eq!(pauses("always", &Ending::crashed(""), &[0; 99])[98], 60);
    }

    #[test]
    fn each_policy_takes_its_own_endings() {
        let success = Ending::exited("", 0);
        let reboot = Ending {
            rebooted: true,
            ..success.clone()
        };
        let stuck = Ending {
            stuck: true,
            ..Ending::crashed("")
        };
        let endings = [
            success,
            Ending::exited("", 1),
            Ending::crashed(""),
            reboot,
            stuck,
        ];
        for (policy, restarts) in [
            ("no", [0, 0, 0, 0, 0]),
            ("on-failure", [0, 5, 5, 5, 0]),
            ("on-failure:2", [0, 2, 2, 2, 0]),
            ("always", [5, 5, 5, 5, 0]),
        ] {
            let count = |ending| pauses(policy, ending, &[0; 5]).len();
            assert_eq!(endings.each_ref().map(count), restarts, "{policy}");
            assert_eq!(policy.parse::<Policy>().unwrap().to_string(), policy);
        }
    }
}
