use muster_model::{Invalid, admission};
use muster_proto::api::JobSubmitRequest;
use muster_proto::v1::{Config, Submit};

/// Every caller is in this group.
const EVERYONE: &str = "everyone";

/// Who asks, whether over gRPC or through a submit topic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caller {
    pub principal: String,
    pub groups: Vec<String>,
}

impl Caller {
    /// Every caller over gRPC, while there is no authentication.
    pub fn anonymous() -> Self {
        Self { principal: "anonymous".into(), groups: Vec::new() }
    }

    /// The one way from a request to its record.
    pub fn admit(&self, request: JobSubmitRequest, config: &Config) -> Result<Submit, Invalid> {
        let mut submit = admission::admit(request, config)?;
        submit.groups.extend(self.groups.iter().filter(|group| *group != EVERYONE).cloned().chain([EVERYONE.into()]));
        Ok(submit)
    }
}
