//! Tokens that Muster makes up. They are random, so a quick hash hides them.

use std::collections::HashMap;

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::*;
use muster_model::{Invalid, check_name, require};
use muster_proto::v1::TokenUsers;

use crate::Identity;

pub fn new_token() -> String {
    format!("muster_{}", BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>()))
}

pub fn hash_token(token: &str) -> String {
    hex::encode(digest(&SHA256, token.as_bytes()))
}

pub struct Tokens {
    by_hash: HashMap<String, Identity>,
}

impl Tokens {
    pub fn new(TokenUsers { users }: TokenUsers) -> Result<Self, Invalid> {
        let mut by_hash = HashMap::new();
        for (name, user) in users {
            check_name("user's name", &name)?;
            for hash in user.token_hashes {
                require!(
                    hex::decode(&hash).is_ok_and(|bytes| bytes.len() == 32) && hash != hash_token(""),
                    "a token hash of {name:?} is not the SHA-256 of a token, in hex; `muster auth new-token` makes one"
                );
                let earlier = by_hash.insert(hash.to_lowercase(), Identity::new(&name, &*user.groups));
                require!(earlier.is_none(), "a token hash of {name:?} is listed twice");
            }
        }
        Ok(Self { by_hash })
    }

    pub fn holder(&self, token: &str) -> Option<Identity> {
        self.by_hash.get(&hash_token(token)).cloned()
    }
}
