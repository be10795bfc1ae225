//! Topics and messages between workers. They reach those that are there now, at most once.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::{Value, json};
use skep_protocol::fabric::{Mail, Publication, Subscription};
use skep_protocol::{Code, Data, Kind, Message, Refusal, Taint, value};
use skep_swarm::Topics;

use super::{Fabric, Member, MemberState, Post, PublishedEvent};
use crate::cluster::Dispatch;
use crate::{Mark, lock};

const MAX_SUBSCRIPTIONS: usize = 256;

/// How far an event or a message got.
#[derive(Default, Serialize)]
pub struct Fanout {
    /// So many workers of this process got it.
    delivered: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    triggers: Option<usize>,
    /// In a cluster, it went to so many other nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    forwarded: Option<usize>,
}

fn covers(patterns: &[Topics], topic: &str) -> bool {
    patterns.iter().any(|pattern| pattern.matches(topic))
}

fn forbidden(field: &str, what: &str) -> Refusal {
    Code::Forbidden.because(format!("its agent's `{field}` does not name {what}"))
}

impl MemberState {
    fn may_hear(&self, topic: &str) -> bool {
        self.posts.iter().any(|post| covers(&post.talk.subscribes, topic))
    }

    fn has_tag(&self, tag: &String) -> bool {
        self.tags.contains(tag)
            || self.posts.iter().any(|post| post.agent == *tag || post.tags.contains(tag))
    }

    fn is_any_of(&self, agents: &[(String, String)]) -> bool {
        agents.iter().any(|(space, agent)| {
            self.posts.iter().any(|post| post.space == *space && post.agent == *agent)
        })
    }

    /// Private data goes only where all that is made of it stays marked.
    fn deliver(&self, line: &[u8], private: Option<&Taint>) -> bool {
        let is_cleared = private.is_none() || self.posts.iter().all(|post| post.is_cleared);
        let room = self.backlog.clone().try_acquire_many_owned(line.len() as u32);
        is_cleared && room.is_ok_and(|room| self.outbox.send(line.to_vec(), Some(room)))
    }
}

impl Fabric {
    /// Patterns for all the topics that the workers here may hear.
    pub(crate) fn topics(&self) -> Vec<String> {
        let members = lock(&self.members);
        let posts = members.values().flat_map(|member| &member.posts);
        let patterns = posts.flat_map(|post| &post.talk.subscribes);
        BTreeSet::from_iter(patterns.map(ToString::to_string)).into_iter().collect()
    }

    /// Tells a topic's subscribers, at every node.
    pub fn announce(&self, sender: &str, event: &Publication, private: Option<&Taint>) -> Fanout {
        let forwarded = self.peers.as_ref().map(|peers| peers.announce(sender, event, private));
        Fanout { delivered: self.announce_here(sender, event, private), forwarded, triggers: None }
    }

    /// Hands a message to the workers here that it is for, and says to how many.
    pub(crate) fn deliver_here(&self, dispatch: &Dispatch) -> Result<usize, Refusal> {
        let (members, Dispatch { sender, allowed, mail, private }) =
            (lock(&self.members), dispatch);
        let named = match (&mail.to, &mail.tag) {
            (Some(id), None) => Vec::from_iter(members.get(id)),
            (None, Some(tag)) => {
                let others =
                    members.iter().filter(|(id, _)| *id != sender).map(|(_, member)| member);
                others.filter(|member| member.has_tag(tag)).collect()
            }
            _ => return Err(Code::Invalid.because("a MESSAGE has one of `to` and `tag`")),
        };
        let allowed = Vec::from_iter(named.iter().filter(|member| member.is_any_of(allowed)));
        if allowed.is_empty() && !named.is_empty() {
            return Err(forbidden("messages", "the agent of that worker"));
        }
        let message = Message::new(Kind::Message, json!({ "data": mail.data }));
        let line = Message { sender: Some(sender.clone()), ..message }.to_line();
        Ok(allowed.iter().filter(|member| member.deliver(&line, private.as_ref())).count())
    }

    /// Tells the subscribers of this process, and says how many were told.
    pub(crate) fn announce_here(
        &self,
        sender: &str,
        event: &Publication,
        private: Option<&Taint>,
    ) -> usize {
        let (members, topic) = (lock(&self.members), event.topic.as_str());
        let line = std::cell::LazyCell::new(|| {
            Message { sender: Some(sender.into()), ..Message::new(Kind::Event, value::json(event)) }
                .to_line()
        });
        let listens = |member: &&MemberState| {
            member.subscriptions.values().any(|pattern| pattern.matches(topic))
                && member.may_hear(topic)
        };
        members.values().filter(listens).filter(|member| member.deliver(&line, private)).count()
    }
}

impl Member {
    /// Carries out a request that needs no task, and gives the payload of its `ACK`. `mark` is that
    /// of the task that it names.
    pub(crate) async fn serve(&self, request: &Message, mark: Mark) -> Result<Value, Refusal> {
        let posts = self.posts();
        let own = posts.iter().find(|post| post.is_private).map(|post| Taint::new(&post.agent));
        let private = own.or(mark.private);
        let masked = |mut data: Data| {
            for post in &posts {
                post.mask.data(&mut data);
            }
            data
        };
        match request.kind {
            Kind::Publish => {
                let event: Publication = request.read()?;
                let (data, id) = (masked(event.data), event.id.or(mark.event_id));
                let event = Publication { data, id, ..event };
                self.publish(&posts, event, private, mark.hops).await
            }
            Kind::Message => {
                let mail: Mail = request.read()?;
                self.mail(&posts, Mail { data: masked(mail.data), ..mail }, private)
            }
            Kind::SaveState => self.save(masked(request.read()?), private).await,
            kind => self.subscribe(&request.read()?, kind == Kind::Subscribe),
        }
    }

    async fn publish(
        &self,
        posts: &[Post],
        event: Publication,
        private: Option<Taint>,
        hops: u32,
    ) -> Result<Value, Refusal> {
        if !posts.iter().any(|post| covers(&post.talk.publishes, event.topic.as_str())) {
            return Err(forbidden("publishes", &format!("`{}`", event.topic)));
        }
        let private = private.map(|taint| taint.via("a topic"));
        let are_new = match self.fabric.outlet.as_ref() {
            Some(outlet) => {
                let (queued, answer) = tokio::sync::oneshot::channel();
                let (event, private) = (event.clone(), private.clone());
                let _ = outlet.send(PublishedEvent { event, private, hops, queued }).await;
                answer.await.map_err(|_| Code::Failed.because("the server has stopped"))??
            }
            None => Vec::new(),
        };
        let is_new = are_new.is_empty() || are_new.contains(&true);
        let reach = is_new.then(|| self.fabric.announce(&self.id, &event, private.as_ref()));
        Ok(value::json(Fanout { triggers: Some(are_new.len()), ..reach.unwrap_or_default() }))
    }

    fn subscribe(
        &self,
        Subscription { topic }: &Subscription,
        is_on: bool,
    ) -> Result<Value, Refusal> {
        self.with_state(|member| {
            if !is_on {
                member.subscriptions.remove(topic.as_str());
            } else if !member.may_hear(topic.as_str()) {
                return Err(forbidden("subscribes", &format!("`{topic}`")));
            } else if member.subscriptions.len() >= MAX_SUBSCRIPTIONS {
                let limit = format!("a worker has at most {MAX_SUBSCRIPTIONS} subscriptions");
                return Err(Code::TooLarge.because(limit));
            } else {
                member.subscriptions.insert(topic.to_string(), Topics::new(topic.as_str()));
            }
            Ok(json!({}))
        })
    }

    fn mail(&self, posts: &[Post], mail: Mail, private: Option<Taint>) -> Result<Value, Refusal> {
        let allowed = posts
            .iter()
            .flat_map(|post| post.talk.messages.iter().map(|to| (post.space.clone(), to.clone())));
        let dispatch =
            Dispatch { sender: self.id.clone(), allowed: allowed.collect(), mail, private };
        let delivered = self.fabric.deliver_here(&dispatch)?;
        let peers = self.fabric.peers.as_ref().filter(|_| !dispatch.allowed.is_empty());
        let forwarded = peers.map(|peers| peers.forward(&dispatch));
        Ok(value::json(Fanout { delivered, forwarded, triggers: None }))
    }
}
