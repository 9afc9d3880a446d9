//! What all the agents of one step have in common, prepared once.

use std::sync::Arc;

use crate::domain::plan::{Command, Plan, Retry, StepPlan};
use crate::domain::shape::Shape;
use crate::domain::template::Prompts;
use crate::domain::text::Text;
use crate::error::Result;

#[derive(Debug, PartialEq)]
pub struct Job {
    pub step: StepPlan,
    pub shape: Option<Arc<Shape>>,
    /// The system prompt of agents that have none of their own.
    pub system: Option<Text>,
    pub retry: Retry,
    /// Nobody is waiting on this one answer, so an outage pauses the run instead of failing it.
    pub is_batch: bool,
}

impl Job {
    /// One for each step of the plan.
    pub fn all(plan: &Plan) -> Result<Vec<Arc<Self>>> {
        let job = |step: &StepPlan| {
            let mut job = Self {
                step: step.clone(),
                shape: step.schema.clone().map(Shape::new).transpose()?.map(Arc::new),
                system: None,
                retry: plan.retry,
                is_batch: plan.command != Command::Ask,
            };
            job.system = job.system_prompt(job.prompts()?.fixed_system());
            Ok(Arc::new(job))
        };
        plan.steps.iter().map(job).collect()
    }

    pub fn prompts(&self) -> Result<Prompts> {
        Prompts::new(&self.step.prompt, self.step.system.as_deref())
    }

    /// The user's system prompt, followed by what the shape asks for.
    pub fn system_prompt(&self, own: Option<&str>) -> Option<Text> {
        let instructions = self.shape.as_deref().map(Shape::instructions);
        let parts = own.into_iter().chain(instructions.as_deref());
        let text = Text::new(&parts.collect::<Vec<_>>().join("\n\n"));
        (!text.is_blank()).then_some(text)
    }
}
