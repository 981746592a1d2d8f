//! The words that we know the meaning of, in lines, column titles and JSON names.
//!
//! A word may leave a row out, refuse a file or order the readings that a refusal offers. No word
//! chooses between two places, so a word that is missing here does no harm.

use super::token::decimal;
use crate::list::doubt::Omission;
use crate::list::spec::Action;

/// These words hardly ever mean anything else, so they count in any cell and in any name.
const ALLOWING_VERBS: &[&str] = &[
    "allow",
    "allowed",
    "allowlist",
    "allowlisted",
    "whitelist",
    "whitelisted",
    "permit",
    "permitted",
    "accept",
    "benign",
    "trusted",
    "clean",
    "false positive",
];
/// These words count only as a whole value. `safe_browsing` is a source, and `Safe Host Ltd` a firm.
pub(in crate::list) const CLEARING_VALUES: &[&str] = &["safe", "harmless", "legitimate", "legit"];
const DENYING_VERBS: &[&str] = &["deny", "denied", "denylist"];
const ALLOWING_VERDICTS: &[&str] = &[
    "pass",
    "return",
    "bypass",
    "granted",
    "unblock",
    "unban",
    "ok",
    "dunno",
    "do not block",
    "never block",
];
const DENYING_VERDICTS: &[&str] = &["block", "drop", "reject", "discard", "ban"];
const ALLOWING_NAMES: &[&str] = &["white", "exempt", "exceptions", "ignoreip", "victim"];
/// These words count as verdicts too.
const DENYING_NAMES: &[&str] = &[
    "blacklist",
    "blacklisted",
    "blocklist",
    "blocked",
    "banned",
    "malicious",
];
/// An entry may have any of these as its status.
const NEUTRAL_STATES: &[&str] = &["online", "offline", "active", "suspicious"];
const NO_BANS: &[&str] = &["captcha", "throttle"];

/// What a line, a row or a section wants done with its addresses.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::list) enum Stance {
    Allows,
    Denies,
}

impl Stance {
    /// What the entries of a list with this action are wanted for.
    pub fn of_action(action: Action) -> Self {
        if action == Action::Allow {
            Self::Allows
        } else {
            Self::Denies
        }
    }

    pub fn opposite(self) -> Self {
        if self == Self::Allows {
            Self::Denies
        } else {
            Self::Allows
        }
    }

    pub fn is_against(self, action: Action) -> bool {
        action != Action::Label && self != Self::of_action(action)
    }

    /// Returns the stance of a verb that hardly ever means anything else.
    #[inline]
    pub fn of_verb(word: &[u8]) -> Option<Self> {
        // Every cell of a table is asked, so most are ruled out by two letters, with a single
        // branch.
        let start = u16::from_le_bytes(*word.first_chunk()?) | 0x2020;
        let starts = [
            b"al", b"pe", b"ac", b"wh", b"be", b"de", b"tr", b"cl", b"fa", b"sa", b"ha", b"le",
        ]
        .map(|letters| u16::from_le_bytes(*letters));
        if starts.iter().filter(|&&known| known == start).count() == 0 {
            return None;
        }
        Self::among(word, ALLOWING_VERBS, DENYING_VERBS).or(Self::among(word, CLEARING_VALUES, &[]))
    }

    /// Returns the stance of a word that stands where a rule's verdict would.
    pub fn of_verdict(word: &[u8]) -> Option<Self> {
        Self::among(word, ALLOWING_VERDICTS, DENYING_VERDICTS)
            .or_else(|| Self::among(word, &[], DENYING_NAMES))
            .or_else(|| Self::of_verb(word))
    }

    /// Returns the stance in the name of a set, a section or a JSON member, such as `allowed_v4` or
    /// `denyList`.
    pub fn of_name(name: &str) -> Option<Self> {
        let parts = name_parts(name);
        if parts
            .iter()
            .any(|part| is_any(part, &["not", "no", "non", "never"]))
        {
            return None;
        }
        let mut parts = parts.iter().map(String::as_bytes);
        parts.find_map(|part| {
            Self::among(part, ALLOWING_NAMES, DENYING_NAMES).or(Self::among(
                part,
                ALLOWING_VERBS,
                DENYING_VERBS,
            ))
        })
    }

    fn among(word: &[u8], allowing: &[&str], denying: &[&str]) -> Option<Self> {
        if is_any(word, allowing) {
            return Some(Self::Allows);
        }
        is_any(word, denying).then_some(Self::Denies)
    }
}

/// What a column or a JSON member holds, by its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::list) enum Role {
    Address,
    First,
    Last,
    /// A prefix length or a mask.
    Length,
    /// A number such as `1.0.0.0`.
    Version,
    Note,
    /// A verdict such as `allow`, in any language.
    Verdict,
    /// A verdict or a state, as `clean` and `online` are.
    Status,
    /// Perhaps a verdict, and perhaps a kind of threat.
    Kind,
    /// A kind of threat or the name of a feed, which may be a word such as `malicious` or `DROP`.
    Label,
    OffIfTrue,
    OffIfFalse,
    /// MISP's mark of what is fit for detection.
    ToIds,
    /// A flag that gives its row a stance if it is true, as `whitelisted` does.
    StanceIfTrue(Stance),
    /// The time that is left. CrowdSec prints a negative time for a decision that has ended.
    TimeLeft,
    Other,
}

impl Role {
    pub fn of(name: &str) -> Self {
        const FILLERS: [&str; 12] = [
            "ip",
            "ipv",
            "v",
            "addr",
            "address",
            "addresses",
            "ips",
            "ipaddress",
            "range",
            "net",
            "network",
            "subnet",
        ];
        const LABEL_WORDS: [&str; 11] = [
            "category",
            "categories",
            "threat",
            "tag",
            "tags",
            "source",
            "feed",
            "label",
            "severity",
            "name",
            "jail",
        ];
        let mut parts = name_parts(name);
        if parts.iter().any(|part| part == "version") {
            return Self::Version;
        }
        let all = parts.len();
        parts.retain(|part| !is_any(part, &FILLERS));
        let names_address = parts.len() < all;
        match parts.concat().as_str() {
            "start" | "first" | "begin" | "startip" | "firstip" | "ipstart" => Self::First,
            "end" | "last" | "endip" | "lastip" | "ipend" => Self::Last,
            "from" | "low" | "min" if names_address => Self::First,
            "to" | "high" | "max" if names_address => Self::Last,
            "prefix" | "cidr" | "len" | "length" | "bits" | "mask" | "netmask" | "masklen"
            | "maskbits" | "masklength" | "netblock" | "prefixlen" | "prefixlength"
            | "prefixsize" | "cidrlength" | "wildcard" => Self::Length,
            "note" | "notes" | "comment" | "comments" | "description" | "reference" | "reason" => {
                Self::Note
            }
            "action" | "ruleaction" | "verdict" | "policy" | "decision" | "effect" => Self::Verdict,
            "status" | "classification" | "disposition" => Self::Status,
            "access" | "mode" | "rule" | "list" | "type" | "listtype" => Self::Kind,
            "deleted" | "revoked" | "disabled" | "nomatch" | "expired" | "simulated" => {
                Self::OffIfTrue
            }
            "enabled" | "active" | "isenabled" | "isactive" => Self::OffIfFalse,
            "falsepositive" => Self::StanceIfTrue(Stance::Allows),
            "toids" => Self::ToIds,
            "expiration" | "duration" => Self::TimeLeft,
            "indicator" | "ioc" | "iocvalue" | "host" | "url" => Self::Address,
            _ if names_address => Self::Address,
            _ if parts
                .last()
                .is_some_and(|last| last == "action" || last == "verdict") =>
            {
                Self::Kind
            }
            _ if parts.iter().any(|part| is_any(part, &LABEL_WORDS))
                && Stance::of_name(name).is_none() =>
            {
                Self::Label
            }
            // A title such as `blocked_at` or `allowed_ports` is no flag.
            _ if parts
                .last()
                .and_then(|last| Stance::of_name(last))
                .is_none() =>
            {
                Self::Other
            }
            _ => Stance::of_name(name).map_or(Self::Other, Self::StanceIfTrue),
        }
    }

    /// Why a row with this value in a column of this role gives no entry to a list with this action.
    #[inline]
    pub fn leaves_out(self, value: &[u8], action: Action) -> Option<Omission> {
        let is_against =
            |stance: Option<Stance>| stance.is_some_and(|stance| stance.is_against(action));
        let is_marked = match self {
            Self::ToIds => return is_false(value).then_some(Omission::NotForDetection),
            // A bare `-1` often means for ever.
            Self::TimeLeft => {
                let has_ended = matches!(value, [b'-', b'0'..=b'9', .., b'h' | b'm' | b's']);
                return has_ended.then_some(Omission::Withdrawn);
            }
            Self::Verdict if is_any(value, NO_BANS) => {
                return Some(Omission::NoBan);
            }
            Self::Verdict | Self::Status | Self::Kind => is_against(Stance::of_verdict(value)),
            Self::OffIfTrue => is_true(value),
            Self::OffIfFalse => is_false(value),
            Self::StanceIfTrue(stance) if is_false(value) => stance.opposite().is_against(action),
            Self::StanceIfTrue(stance) => is_true(value) && stance.is_against(action),
            _ => is_against(Stance::of_verb(value)),
        };
        is_marked.then_some(Omission::Marked)
    }

    /// Whether a column of this role says which rows count, so that its values must be understood.
    pub fn is_decisive(self) -> bool {
        matches!(
            self,
            Self::Verdict
                | Self::Status
                | Self::OffIfTrue
                | Self::OffIfFalse
                | Self::StanceIfTrue(_)
        )
    }

    /// Whether we know what this value means in a decisive column.
    pub fn knows(self, value: &[u8]) -> bool {
        match self {
            Self::Verdict => Stance::of_verdict(value).is_some() || is_any(value, NO_BANS),
            // A log has the codes of HTTP as its status.
            Self::Status => {
                Self::Verdict.knows(value)
                    || is_any(value, NEUTRAL_STATES)
                    || decimal(value, 3).is_some_and(|code| code >= 100)
            }
            _ => is_true(value) || is_false(value),
        }
    }
}

/// True if a text is a word for "yes", or a count above zero.
pub(in crate::list) fn is_true(text: &[u8]) -> bool {
    is_any(text, &["true", "yes", "on", "t", "y"])
        || decimal(text, 9).is_some_and(|count| count > 0)
}

pub(in crate::list) fn is_false(text: &[u8]) -> bool {
    is_any(text, &["false", "no", "off", "f", "n", "0"])
}

/// Whether a word is what programs write in place of a missing value.
pub(in crate::list) fn is_placeholder(word: &[u8]) -> bool {
    is_any(
        word,
        &[
            "null",
            "nil",
            "none",
            "nan",
            "undefined",
            "unknown",
            "n/a",
            "na",
            "localhost",
        ],
    )
}

/// Whether a title says nothing but what kind its entries are, as `ip` and `Domain names` do.
pub(in crate::list) fn is_only_a_kind(title: &str) -> bool {
    !title.is_empty() && stem_of_place(title).is_empty()
}

/// Whether a column or a member with this title says what kind of indicator its row has.
pub(in crate::list) fn is_title_of_kind(title: &str) -> bool {
    const TITLES: [&str; 6] = [
        "type",
        "kind",
        "indicatortype",
        "ioctype",
        "datatype",
        "attributetype",
    ];
    is_any(name_parts(title).concat(), &TITLES)
}

/// Whether indicators of this kind may look like host names and are none, as `invoice.zip` does.
pub(in crate::list) fn is_kind_of_other_names(kind: &[u8]) -> bool {
    let kind = String::from_utf8_lossy(&kind[..kind.len().min(100)]).to_lowercase();
    let others = [
        "file",
        "attachment",
        "process",
        "mutex",
        "package",
        "software",
        "user",
    ];
    others.iter().any(|other| kind.contains(other))
}

/// A place's name without the words that only say what kind its entries are, as in `bad_ips` and `Bad URLs`.
pub(in crate::list) fn stem_of_place(name: &str) -> String {
    const KINDS: [&str; 12] = [
        "ip",
        "ipv",
        "v",
        "addr",
        "address",
        "addresses",
        "cidr",
        "domain",
        "host",
        "hostname",
        "fqdn",
        "url",
    ];
    let mut parts = name_parts(name);
    let is_kind =
        |part: &String| is_any(part, &KINDS) || is_any(part.trim_end_matches('s'), &KINDS);
    let has_kind = parts.iter().any(is_kind);
    parts.retain(|part| !is_kind(part) && !is_any(part, &["name", "names"]));
    if has_kind {
        parts.join(" ")
    } else {
        name.into()
    }
}

/// The words of `dst_ip`, `ipAddress` or `Start IP`, in lower case and without digits.
fn name_parts(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut is_after_lower = false;
    for letter in name.chars().take(100) {
        if !letter.is_alphabetic() || is_after_lower && letter.is_uppercase() {
            spaced.push(' ');
        }
        if letter.is_alphabetic() {
            spaced.extend(letter.to_lowercase());
        }
        is_after_lower = letter.is_lowercase();
    }
    spaced.split_whitespace().map(String::from).collect()
}

/// Whether a word is one of these, in any case.
#[inline]
pub(in crate::list) fn is_any(word: impl AsRef<[u8]>, known: &[&str]) -> bool {
    known
        .iter()
        .any(|known| word.as_ref().eq_ignore_ascii_case(known.as_bytes()))
}
