//! Bearer tokens. Each is 244 random bits, so a plain hash is safe to store.

use ring::digest::{SHA256, digest};
use uuid::Uuid;

pub fn fresh() -> String {
    format!("skep_{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple())
}

pub fn hash(token: &str) -> String {
    hex::encode(digest(&SHA256, token.as_bytes()))
}
