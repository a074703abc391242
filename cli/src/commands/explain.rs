use anyhow::Result;
use muster_client::{Client, printable};
use muster_model::JobId;
use muster_proto::json::to_json;

use crate::output::Output;

#[derive(clap::Args)]
#[group(skip)]
pub struct Explain {
    job: JobId,
}

impl Explain {
    pub async fn run(self, client: &Client, output: Output) -> Result<()> {
        let explanation = client.explain(&self.job.text()).await?;
        if output.is_json {
            return output.line(to_json(&explanation)?);
        }
        output.line(format_args!("Job {} is {}.", self.job, explanation.state().as_str_name().to_lowercase()))?;
        for reasons in explanation.reasons.chunk_by(|one, other| one.pool == other.pool) {
            let pool = &reasons[0].pool;
            if !pool.is_empty() {
                output.line(format_args!("In pool {}:", printable(pool)))?;
            }
            let indent = if pool.is_empty() { "" } else { "  " };
            reasons.iter().try_for_each(|reason| output.line(format_args!("{indent}{}", printable(&reason.text))))?;
        }
        Ok(())
    }
}
