//! Percepts: single facts that outlast a turn. They fade as sessions end, unless they are core.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::routing::Role;
use super::text::words;

const STOP_WORDS: &str = "a an and are as at be but by can do does for from had has have how i if \
    in is it its me my of on or our please s so that the their them then there these they this to \
    us was we were what when which who will with you your";

/// `[memory]` in the settings. Weights and likeness are in hundredths.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MemoryRules {
    pub user_weight: u8,
    pub agent_weight: u8,
    pub system_weight: u8,
    pub decay: u8,
    pub forget_at: u8,
    pub promote_at: u8,
    pub duplicate_at: u8,
    pub max_items: usize,
    pub max_bytes: usize,
}

/// One remembered fact.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Percept {
    /// What to forget it by. It is 0 until it is stored.
    pub id: u64,
    /// The fact.
    pub content: String,
    /// Who recorded it.
    pub producer: Producer,
    /// The one model, or the role, that it is for.
    pub consumer: Option<String>,
    /// From 0 to 100. The heaviest are shown first.
    pub weight: u8,
    /// It never fades.
    pub core: bool,
    /// The session that it belongs to, unless it is global.
    pub session: Option<String>,
}

/// Who recorded a [`Percept`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Producer {
    /// A person.
    User,
    /// A script.
    System,
    /// The model of this name.
    Agent(String),
}

impl Percept {
    /// A leading `@name: ` says whom it is for.
    pub(crate) fn new(
        text: &str,
        producer: Producer,
        session: Option<&str>,
        rules: &MemoryRules,
    ) -> Self {
        let addressed = text.trim().strip_prefix('@').and_then(|rest| rest.split_once(": "));
        let addressed = addressed.filter(|(name, _)| !name.contains(char::is_whitespace));
        let content = addressed.map_or(text, |(_, content)| content);
        Self {
            id: 0,
            // On one line, so that it cannot pass for more than one item of a list.
            content: content.split_whitespace().collect::<Vec<_>>().join(" "),
            weight: match producer {
                Producer::User => rules.user_weight,
                Producer::System => rules.system_weight,
                Producer::Agent(_) => rules.agent_weight,
            },
            producer,
            consumer: addressed.map(|(name, _)| name.to_owned()),
            core: false,
            session: session.map(str::to_owned),
        }
    }

    pub(crate) fn into_core(self) -> Self {
        Self { core: true, weight: 100, session: None, ..self }
    }

    /// Why it cannot join `known`, if it cannot.
    pub(crate) fn objection(&self, known: &[Self], rules: &MemoryRules) -> Option<String> {
        if !(1..=rules.max_bytes).contains(&self.content.len()) {
            return Some(format!("a fact must have 1 to {} bytes", rules.max_bytes));
        }
        let own = telling_words(&self.content);
        let is_alike = |other: &&Self| {
            let theirs = telling_words(&other.content);
            let (shared, all) = (own.intersection(&theirs).count(), own.union(&theirs).count());
            other.content == self.content
                || (all > 0 && shared * 100 >= all * usize::from(rules.duplicate_at))
        };
        known
            .iter()
            .find(is_alike)
            .map(|twin| format!("it is too like one that is known: {}", twin.content))
    }

    /// What is left of it once a session that saw it has ended.
    pub(crate) fn faded(self, rules: &MemoryRules) -> Option<Self> {
        let weight = if self.core { self.weight } else { self.weight.saturating_sub(rules.decay) };
        let session = self.session.filter(|_| weight < rules.promote_at);
        (self.core || weight > rules.forget_at).then_some(Self { weight, session, ..self })
    }
}

/// What `model` is shown beside `prompt`, heaviest first.
pub fn recall<'a>(
    known: &'a [Percept],
    (role, model): (Role, &str),
    prompt: &str,
    rules: &MemoryRules,
) -> Vec<&'a str> {
    let asked = telling_words(prompt);
    let is_for_it = |percept: &&Percept| {
        let is_its_own = matches!(&percept.producer, Producer::Agent(name) if name == model);
        percept.consumer.as_deref().is_none_or(|name| name == model || name == role.name())
            && !(is_its_own && role == Role::Escalation)
            && (percept.core
                || asked.is_empty()
                || !telling_words(&percept.content).is_disjoint(&asked))
    };
    let mut fitting: Vec<&Percept> = known.iter().filter(is_for_it).collect();
    fitting.sort_by_key(|percept| std::cmp::Reverse(percept.weight));
    let mut bytes = 0;
    let has_room = |content: &&str| {
        bytes += content.len();
        bytes <= rules.max_bytes
    };
    fitting
        .into_iter()
        .map(|percept| &*percept.content)
        .take(rules.max_items)
        .take_while(has_room)
        .collect()
}

fn telling_words(text: &str) -> BTreeSet<String> {
    let mut all: BTreeSet<String> = words(&text.to_lowercase()).map(str::to_owned).collect();
    for word in STOP_WORDS.split(' ') {
        all.remove(word);
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::Settings;

    fn rules() -> MemoryRules {
        Settings::from_toml("").unwrap().memory
    }

    fn by(producer: Producer, text: &str) -> Percept {
        Percept::new(text, producer, Some("s"), &rules())
    }

    #[test]
    fn a_fact_too_like_a_known_one_is_refused() {
        let known = [by(Producer::User, "The API uses tokens for login")];
        let cases = [
            ("the api USES tokens, for login", true),
            ("API uses tokens daily", true),
            ("API uses cookies daily", false),
            (" ", true),
        ];
        for (text, is_refused) in cases {
            assert_eq!(
                by(Producer::User, text).objection(&known, &rules()).is_some(),
                is_refused,
                "{text}"
            );
        }
    }

    #[test]
    fn facts_fade_are_promoted_or_stay() {
        let life = |percept: Percept| -> Vec<_> {
            let ends = std::iter::successors(Some(percept), |it| it.clone().faded(&rules()));
            ends.take(9).map(|it| (it.weight, it.session.is_none())).collect()
        };
        assert_eq!(life(by(Producer::System, "x")), [(40, false), (30, false)]);
        assert_eq!(
            life(by(Producer::Agent("m".into()), "x")),
            [70, 60, 50, 40, 30].map(|weight| (weight, false))
        );
        assert_eq!(life(by(Producer::User, "x"))[..3], [(90, false), (80, true), (70, true)]);
        assert_eq!(life(by(Producer::User, "x").into_core()), [(100, true); 9]);
    }

    #[test]
    fn what_is_recalled_fits_the_reader_the_prompt_and_the_room() {
        let known = [
            by(Producer::Agent("strong".into()), "deploy on Fridays"),
            by(Producer::User, "@cheap: deploy with make"),
            by(Producer::System, "@escalation: deploy needs a review"),
            by(Producer::User, "tabs, never spaces"),
        ];
        let (cheap, strong) = ((Role::Primary, "cheap"), (Role::Escalation, "strong"));
        assert_eq!(
            recall(&known, cheap, "How do I Deploy?", &rules()),
            ["deploy with make", "deploy on Fridays"]
        );
        assert_eq!(recall(&known, strong, "deploy", &rules()), ["deploy needs a review"]);
        assert_eq!(recall(&known, strong, "and then?", &rules()).len(), 2);
        assert_eq!(recall(&vec![by(Producer::User, "x"); 30], cheap, "x", &rules()).len(), 25);
        assert_eq!(
            recall(&vec![by(Producer::User, &"x".repeat(1000)); 3], cheap, "", &rules()).len(),
            2
        );
    }
}
