//! Topics and messages between workers. They reach those that are there now, at most once.

use serde_json::{Value, json};
use skep_protocol::fabric::{Mail, Publication, Subscription};
use skep_protocol::{Code, Data, Kind, Message, Refusal, Taint, value};
use skep_swarm::Topics;

use super::{Fabric, Member, Peer, Post};
use crate::lock;

const MAX_SUBSCRIPTIONS: usize = 256;

fn covers(patterns: &[Topics], topic: &str) -> bool {
    patterns.iter().any(|pattern| pattern.matches(topic))
}

fn forbidden(field: &str, what: &str) -> Refusal {
    Code::Forbidden.because(format!("its agent's `{field}` does not name {what}"))
}

impl Peer {
    fn may_hear(&self, topic: &str) -> bool {
        self.posts.iter().any(|post| covers(&post.talk.subscribes, topic))
    }

    fn has_tag(&self, tag: &String) -> bool {
        self.tags.contains(tag)
            || self.posts.iter().any(|post| post.agent == *tag || post.tags.contains(tag))
    }

    fn may_be_told_by(&self, senders: &[Post]) -> bool {
        let allows = |from: &Post, to: &Post| {
            from.space == to.space && from.talk.messages.contains(&to.agent)
        };
        senders.iter().any(|from| self.posts.iter().any(|to| allows(from, to)))
    }

    /// Private data goes only where all that is made of it stays marked.
    fn deliver(&self, line: &[u8], private: Option<&Taint>) -> bool {
        let is_cleared = private.is_none() || self.posts.iter().all(|post| post.is_cleared);
        let room = self.backlog.clone().try_acquire_many_owned(line.len() as u32);
        is_cleared && room.is_ok_and(|room| self.outbox.send(line.to_vec(), Some(room)))
    }
}

impl Fabric {
    /// Tells a topic's subscribers, and says how many were told.
    pub fn announce(&self, sender: &str, event: &Publication, private: Option<&Taint>) -> usize {
        let (peers, topic) = (lock(&self.peers), event.topic.as_str());
        let line = std::cell::LazyCell::new(|| {
            Message { sender: Some(sender.into()), ..Message::new(Kind::Event, value::json(event)) }
                .to_line()
        });
        let listens = |peer: &&Peer| {
            peer.subscriptions.values().any(|it| it.matches(topic)) && peer.may_hear(topic)
        };
        peers.values().filter(listens).filter(|peer| peer.deliver(&line, private)).count()
    }
}

impl Member {
    /// Carries out a request that needs no task, and gives the payload of its `ACK`. `mark` is that
    /// of the task that it names.
    pub(crate) async fn serve(
        &self,
        request: &Message,
        mark: Option<Taint>,
    ) -> Result<Value, Refusal> {
        let posts = self.posts();
        let private =
            posts.iter().find(|it| it.is_private).map(|it| Taint::new(&it.agent)).or(mark);
        let masked = |mut data: Data| {
            posts.iter().for_each(|post| post.mask.data(&mut data));
            data
        };
        match request.kind {
            Kind::Publish => {
                let event: Publication = request.read()?;
                self.publish(&posts, Publication { data: masked(event.data), ..event }, private)
                    .await
            }
            Kind::Message => {
                let mail: Mail = request.read()?;
                self.mail(&posts, &Mail { data: masked(mail.data), ..mail }, private.as_ref())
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
    ) -> Result<Value, Refusal> {
        if !posts.iter().any(|post| covers(&post.talk.publishes, event.topic.as_str())) {
            return Err(forbidden("publishes", &format!("`{}`", event.topic)));
        }
        let private = private.map(|taint| taint.via("a topic"));
        let are_new = match self.fabric.outlet.get() {
            Some(outlet) => outlet.queue(&event, private.clone()).await?,
            None => Vec::new(),
        };
        let is_new = are_new.is_empty() || are_new.contains(&true);
        let delivered =
            if is_new { self.fabric.announce(&self.id, &event, private.as_ref()) } else { 0 };
        Ok(json!({ "delivered": delivered, "triggers": are_new.len() }))
    }

    fn subscribe(
        &self,
        Subscription { topic }: &Subscription,
        is_on: bool,
    ) -> Result<Value, Refusal> {
        self.with_peer(|peer| {
            if !is_on {
                peer.subscriptions.remove(topic.as_str());
            } else if !peer.may_hear(topic.as_str()) {
                return Err(forbidden("subscribes", &format!("`{topic}`")));
            } else if peer.subscriptions.len() >= MAX_SUBSCRIPTIONS {
                let limit = format!("a worker has at most {MAX_SUBSCRIPTIONS} subscriptions");
                return Err(Code::TooLarge.because(limit));
            } else {
                peer.subscriptions.insert(topic.to_string(), Topics::new(topic.as_str()));
            }
            Ok(json!({}))
        })
    }

    fn mail(&self, posts: &[Post], mail: &Mail, private: Option<&Taint>) -> Result<Value, Refusal> {
        let peers = lock(&self.fabric.peers);
        let named = match (&mail.to, &mail.tag) {
            (Some(id), None) => Vec::from_iter(peers.get(id)),
            (None, Some(tag)) => {
                let others = peers.iter().filter(|(id, _)| **id != self.id).map(|(_, peer)| peer);
                others.filter(|peer| peer.has_tag(tag)).collect()
            }
            _ => return Err(Code::Invalid.because("a MESSAGE has one of `to` and `tag`")),
        };
        let allowed = Vec::from_iter(named.iter().filter(|peer| peer.may_be_told_by(posts)));
        if allowed.is_empty() && !named.is_empty() {
            return Err(forbidden("messages", "the agent of that worker"));
        }
        let message = Message::new(Kind::Message, json!({ "data": mail.data }));
        let line = Message { sender: Some(self.id.clone()), ..message }.to_line();
        let delivered = allowed.iter().filter(|peer| peer.deliver(&line, private)).count();
        Ok(json!({ "delivered": delivered }))
    }
}
