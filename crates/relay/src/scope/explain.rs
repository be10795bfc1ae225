//! Reach in words: why a side admits or refuses, and what would change that (10.10).

use super::reach::{Denial, List};
use super::{Dir, Preset, Reach, Selector, Setter, Source, selectors};
use crate::model::{Endpoint, EndpointId};

/// How a viewer is told of an endpoint that it may not see.
pub(crate) type Naming<'a> = &'a dyn Fn(&EndpointId) -> String;

fn spell<'a>(selectors: impl IntoIterator<Item = &'a Selector>) -> String {
    Vec::from_iter(selectors.into_iter().map(Selector::to_string)).join(", ")
}

impl Reach<'_> {
    /// One side of a pair. Its lists may name anyone, so they are spelt out only if `is_open`.
    pub(crate) fn explain(
        self,
        owner: &Endpoint,
        dir: Dir,
        other: &Endpoint,
        name: Naming<'_>,
        is_open: bool,
    ) -> String {
        let (me, them) = (owner.address(), other.address());
        let does = if dir == Dir::Out { "send to" } else { "accept from" };
        match self.admits(owner, dir, other).map_err(|denial| *denial) {
            Ok(by) if by.is_empty() => {
                format!("{me} may {does} {them}: it is in its default reach")
            }
            Ok(_) if !is_open => format!("{me} may {does} {them}"),
            Err(Denial::List(_)) if !is_open => {
                let (from, to) = if dir == Dir::Out { (owner, other) } else { (other, owner) };
                format!(
                    "{me} may not {does} {them}. `skep why {} {}` tells it, or the human, how to lift this",
                    from.name(),
                    to.name()
                )
            }
            Ok(by) => format!("{me} may {does} {them}: admitted by {}", spell(&by)),
            Err(Denial::Default) => format!(
                "{me} may not {does} {them}, which is in another tree and out of its default reach. \
                 The human can allow it with `skep rules set {} --in '*' --out '*'`",
                owner.name()
            ),
            Err(Denial::List(list)) => {
                let obstacle = self.obstacle(owner, dir, other, &list, name);
                format!("{me} may not {does} {them}: {obstacle}")
            }
        }
    }

    fn obstacle(
        self,
        owner: &Endpoint,
        dir: Dir,
        other: &Endpoint,
        list: &List,
        name: Naming<'_>,
    ) -> String {
        let me = owner.name();
        let wanted = match other.place().account {
            Some(account) => format!("acct:{account}"),
            None if other.is_agent() => format!("ep:{}", other.place().name),
            None => "kind:human".into(),
        };
        let widen = format!("`skep rules widen {me} --{dir} {wanted}`");
        let holds = spell(list.entries.iter().map(|entry| &entry.sel));
        match &list.source {
            Source::Own
                if dir == Dir::Out && other.tree != owner.tree && other.parent.is_some() =>
            {
                format!(
                    "its own rules [{holds}] cannot reach a worker of another tree. It can drop them \
                     with `skep rules set --scope open`, and the human then allow it with \
                     `skep rules set {me} --in '*' --out '*'`"
                )
            }
            Source::Own => format!(
                "its own rules are [{holds}]. It can change them with `skep rules set --{dir} '{}'`",
                holds.replace(' ', "") + if list.entries.is_empty() { "" } else { "," } + &wanted
            ),
            Source::Cap(_, Setter::Endpoint(by)) => format!(
                "a cap set by {} is [{holds}]. They, or one above them, can lift this with {widen}",
                name(by)
            ),
            Source::Group(group) => format!(
                "the rules of the group `{}` are [{holds}]. Its owner, {}, can lift this with {widen}",
                group.name,
                name(&group.owner)
            ),
            Source::Inherited => format!(
                "it inherits its parent's limits. One above it that reaches {}, or the human, can \
                 lift this with {widen}",
                other.address()
            ),
            Source::Cap(_, Setter::Policy) => {
                format!("the policy's `defaults.child_default` capped it to [{holds}] for good")
            }
            Source::Policy(rule) => {
                format!("{rule} is [{holds}]. Add {wanted} to it in the policy file")
            }
        }
    }

    /// A preset's name, if the endpoint's lists amount to one, or else `custom`.
    pub(crate) fn scope_name(self, endpoint: &Endpoint) -> String {
        let all = self.all_lists(endpoint);
        let lists = all.iter().map(|(_, list)| list);
        let mut lists =
            lists.filter(|list| all.len() <= 2 || !matches!(list.source, Source::Inherited));
        let first = lists.next().map(|list| selectors(&list.entries));
        let uniform = lists.all(|list| Some(selectors(&list.entries)) == first);
        let presets = [Preset::Open, Preset::Tree, Preset::Parent, Preset::None];
        let preset = presets.into_iter().find(|preset| uniform && preset.list() == first);
        preset.map_or_else(|| "custom".to_owned(), |preset| preset.to_string())
    }

    /// The sender as seen from the recipient: an envelope's `from.rel` (7.2).
    pub(crate) fn kinship(self, from: &Endpoint, tty: bool, to: &Endpoint) -> Option<String> {
        if let Some(account) = from.place().account {
            return Some(format!("contact:{account}"));
        }
        if !from.is_agent() {
            let words = if tty { "human" } else { "human, no terminal" };
            return from.id.is_human().then(|| words.into());
        }
        let kin = [
            ("parent", to.sits_under(from)),
            ("child", from.sits_under(to)),
            ("ancestor", self.is_above(&from.id, to)),
            ("descendant", self.is_above(&to.id, from)),
            ("sibling", from.parent.is_some() && from.parent == to.parent),
        ];
        let shared = from.scope.groups.iter().find(|id| to.scope.groups.contains(id));
        let root =
            || self.store.living(&from.tree).filter(|root| self.sees(to, to.id.is_human(), root));
        (kin.into_iter().find_map(|(word, holds)| holds.then(|| word.to_owned())))
            .or_else(|| Some(format!("group:{}", self.store.group(shared?)?.name)))
            .or_else(|| (from.tree == to.tree).then(|| "tree".to_owned()))
            .or_else(|| Some(format!("fleet:{}", root()?.handle)))
    }
}
