//! `Debug` for the messages that hold private values, such as those of environment variables and secrets. The values
//! are left out, so that they cannot reach a log by accident.

use std::fmt::{Debug, Formatter, Result};

use crate::EncodedPod;
use crate::core::EnvVar;
use crate::v1::{AttachedFiles, AttachmentBundle, Attachments, Command, DataObject, RunCommandsRequest};

impl Debug for EnvVar {
    fn fmt(&self, formatter: &mut Formatter) -> Result {
        let mut fields = formatter.debug_struct("EnvVar");
        fields.field("name", &self.name).field("value_from", &self.value_from).finish_non_exhaustive()
    }
}

impl Debug for DataObject {
    fn fmt(&self, formatter: &mut Formatter) -> Result {
        formatter.debug_struct("DataObject").field("name", &self.name).finish_non_exhaustive()
    }
}

/// Prints nothing but the names of messages that may hold a caller's environment or files.
macro_rules! debug_by_name {
    ($($message:ident),*) => {$(
        impl Debug for $message {
            fn fmt(&self, formatter: &mut Formatter) -> Result {
                formatter.debug_struct(stringify!($message)).finish_non_exhaustive()
            }
        }
    )*};
}

debug_by_name!(AttachedFiles, AttachmentBundle, Attachments, Command, RunCommandsRequest);

impl Debug for EncodedPod {
    fn fmt(&self, formatter: &mut Formatter) -> Result {
        self.to_pod_spec().fmt(formatter)
    }
}
