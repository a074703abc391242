//! Who somebody is, before any permission has been worked out.

pub(crate) use muster_model::privacy::ANONYMOUS;

/// Every caller is in this group.
pub(crate) const EVERYONE: &str = "everyone";

/// What a sign-in method has established about a user.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    pub name: String,
    pub groups: Vec<String>,
    /// The scopes of an OpenID token. The settings can grant permissions by them.
    pub(crate) scopes: Vec<String>,
    /// The names of an OpenID token's claims. The settings can grant permissions by them too.
    pub(crate) claims: Vec<String>,
    /// Whether the settings themselves list the user, with a password or a token. Otherwise an outside authority has
    /// vouched for the user.
    pub(crate) is_listed: bool,
}

impl Identity {
    pub fn new(name: impl Into<String>, groups: impl Into<Vec<String>>) -> Self {
        Self { name: name.into(), groups: groups.into(), ..Self::default() }
    }

    pub fn anonymous() -> Self {
        Self::new(ANONYMOUS, [])
    }

    /// Returns the identity of a user whom the settings list with a password or a token.
    pub(crate) fn listed(name: &str, groups: &[String]) -> Self {
        Self { is_listed: true, ..Self::new(name, groups) }
    }
}
