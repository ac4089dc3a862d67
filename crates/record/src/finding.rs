//! Verdicts.

use serde::{Deserialize, Serialize};

/// The verdict of an experiment that was disturbed. Its severity is [`Severity::Note`].
pub const INCONCLUSIVE: &str = "inconclusive";

/// The answer to one question: what happened, why, and what cures it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Finding {
    /// The question, unique in its scenario.
    pub id: String,
    /// For a finding of `watch`, whose id is only its rank: its rule and its places, which are the
    /// same in another run of the program.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<String>,
    /// The answer, one of a few fixed words for this id.
    pub verdict: String,
    /// How much it matters.
    pub severity: Severity,
    /// What CUDA's documentation says of the behaviour that was seen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cuda: Option<Stance>,
    /// Whether this is among the few findings that a reader should see first.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub headline: bool,
    /// Whether a healthy Linux machine with default settings gives another verdict.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unusual: bool,
    /// What happened, with this machine's numbers.
    #[serde(default)]
    pub summary: String,
    /// Why. It begins with "Suspected" unless a control removed the symptom. May be empty.
    #[serde(default)]
    pub cause: String,
    /// What to do, and what that measured here. May be empty.
    #[serde(default)]
    pub fix: String,
}

impl Finding {
    /// A finding with no cause or fix yet.
    pub fn new(id: &str, verdict: &str, severity: Severity, summary: impl Into<String>) -> Self {
        Self {
            id: id.into(),
            identity: None,
            verdict: verdict.into(),
            severity,
            cuda: None,
            headline: false,
            unusual: false,
            summary: summary.into(),
            cause: String::new(),
            fix: String::new(),
        }
    }

    /// The same finding, with its cause and its fix.
    #[must_use]
    pub fn explained(self, cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { cause: cause.into(), fix: fix.into(), ..self }
    }
}

/// How much a finding matters, least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    /// Nothing to do.
    Ok,
    /// Worth knowing.
    Note,
    /// CUDA allows it, and it bites programs. A healthy machine has hazards.
    Hazard,
    /// This machine breaks a documented promise, or a watched program has crashed.
    Fault,
}

impl std::fmt::Display for Severity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Ok => "ok",
            Self::Note => "note",
            Self::Hazard => "hazard",
            Self::Fault => "fault",
        })
    }
}

/// Where CUDA's documentation stands on a behaviour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Stance {
    /// Programs may rely on it.
    Promises,
    /// It may or may not happen.
    Allows,
    /// It must not happen, or a program must not do it.
    Forbids,
}

impl std::fmt::Display for Stance {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Promises => "promises",
            Self::Allows => "allows",
            Self::Forbids => "forbids",
        })
    }
}
