//! From nested steps and files to the plan's flat list, in which a group's members stand together.

use std::mem::take;
use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::Value;

use super::inputs;
use crate::domain::inputs::Inputs;
use crate::error::{Error, Result};
use crate::pipeline::{StepSpec, Written};
use crate::settings::Settings;

const MOST_STEPS: usize = 10_000;
const MOST_DEPTH: usize = 16;

/// A step as it was written, and where.
pub struct Node {
    pub name: String,
    pub spec: StepSpec,
    pub file: Arc<Written>,
    pub settings: Arc<Settings>,
    /// The keys that lead to it in its file.
    path: Vec<String>,
    pub group: Option<usize>,
    pub depth: usize,
    pub role: Role,
}

pub enum Role {
    Leaf,
    /// An `output` key.
    Output(Value),
    Group {
        members: Range<usize>,
        is_wrapper: bool,
        inputs: Option<Inputs>,
    },
}

impl Node {
    /// `error`, at the step's `key` if it has that.
    pub fn point(&self, key: &str, error: Error) -> Error {
        let key = (!key.is_empty()).then(|| key.to_owned());
        self.file.point(&[&self.path[..], key.as_slice()].concat(), error)
    }
}

/// What the members of one group have in common.
struct Site {
    file: Arc<Written>,
    settings: Arc<Settings>,
    path: Vec<String>,
    group: Option<usize>,
    depth: usize,
}

impl Site {
    fn node(&self, name: String, spec: StepSpec, keys: &[&str], role: Role) -> Node {
        let path = self.path.iter().cloned().chain(keys.iter().map(ToString::to_string)).collect();
        let (file, settings) = (self.file.clone(), self.settings.clone());
        Node { name, spec, file, settings, path, group: self.group, depth: self.depth, role }
    }

    fn nodes(&self, steps: IndexMap<String, StepSpec>, output: Option<Value>) -> Result<Vec<Node>> {
        if steps.is_empty() {
            let error =
                Error::input("it has no steps").next("add `steps:`, with a named step under it");
            return Err(self.file.point(&self.path, error));
        }
        let step = |(name, spec): (String, _)| {
            self.node(name.clone(), spec, &["steps", &name], Role::Leaf)
        };
        let output = output.map(|value| {
            self.node("(output)".into(), StepSpec::default(), &["output"], Role::Output(value))
        });
        Ok(steps.into_iter().map(step).chain(output).collect())
    }
}

pub fn flatten(
    mut file: Written,
    steps: IndexMap<String, StepSpec>,
    settings: &Arc<Settings>,
) -> Result<Vec<Node>> {
    let output = file.spec.output.take();
    let top = Site {
        file: file.into(),
        settings: settings.clone(),
        path: Vec::new(),
        group: None,
        depth: 0,
    };
    let (mut nodes, mut at) = (top.nodes(steps, output)?, 0);
    while at < nodes.len() {
        let first = nodes.len();
        let members = expand(&mut nodes[at], at, first)?;
        nodes.extend(members);
        if nodes.len() > MOST_STEPS {
            return Err(Error::input(format!("the pipeline has more than {MOST_STEPS} steps"))
                .next("use `for_each` for steps that are alike"));
        }
        at += 1;
    }
    Ok(nodes)
}

/// Takes a group's members out of it. They will be numbered from `first`.
fn expand(node: &mut Node, at: usize, first: usize) -> Result<Vec<Node>> {
    if matches!(node.role, Role::Output(_)) {
        return Ok(Vec::new());
    }
    super::steps::check_keys(node)?;
    if node.depth >= MOST_DEPTH {
        let error = Error::input(format!("steps nest more than {MOST_DEPTH} deep"));
        return Err(
            node.point("", error.next("see that no file `uses` itself, even by way of others"))
        );
    }
    let (file, settings, path) = (node.file.clone(), node.settings.clone(), node.path.clone());
    let mut site = Site { file, settings, path, group: Some(at), depth: node.depth + 1 };
    let (spec, mut inputs, mut is_wrapper) = (&mut node.spec, None, false);
    let members = if let Some(path) = &spec.uses {
        let (path, given) = (node.file.beside(path), take(&mut spec.with));
        let path = path.map_err(|error| node.point("uses", error))?;
        let mut used = node
            .file
            .read_used(&path)
            .map_err(|error| if path.is_file() { error } else { node.point("uses", error) })?;
        if !used.spec.mcp.is_empty() || used.spec.budget.is_some() {
            let error = Error::input(
                "the file that it uses has `mcp` or `budget`, which are for the whole run",
            );
            return Err(node.point("uses", error.next("move them to this file")));
        }
        let defaults = inputs::defaults(&used, &given, |name| {
            format!("add `with: {{{name}: VALUE}}` to the step that uses it")
        });
        let types = used
            .spec
            .inputs
            .iter()
            .filter_map(|(name, input)| Some((name.clone(), inputs::type_of(input)?)))
            .collect();
        inputs = Some(Inputs {
            types,
            defaults: defaults.map_err(|error| node.point("with", error))?,
            given,
        });
        if used.spec.model.is_empty() {
            used.spec.model = node.file.spec.model.clone();
        }
        let (steps, output) = (take(&mut used.spec.steps), used.spec.output.take());
        (site.settings, site.path) = (used.settings(&node.settings)?, Vec::new());
        site.file = used.into();
        site.nodes(steps, output)?
    } else if !spec.steps.is_empty() {
        site.nodes(take(&mut spec.steps), spec.output.take())?
    } else if spec.repeat.is_some() || spec.worktree.is_some() {
        is_wrapper = true;
        let outer = around(spec);
        vec![site.node(node.name.clone(), std::mem::replace(spec, outer), &[], Role::Leaf)]
    } else {
        return Ok(Vec::new());
    };
    node.role = Role::Group { members: first..first + members.len(), is_wrapper, inputs };
    Ok(members)
}

/// Takes from a lone step the keys that belong to the group which is put around it.
fn around(step: &mut StepSpec) -> StepSpec {
    // An agent lands its own work, so that what goes wrong can go back to it. But the work of
    // rounds is finished only after the last.
    let lands_its_own = step.run.is_none() && step.approve.is_none() && step.repeat.is_none();
    StepSpec {
        for_each: step.for_each.take(),
        r#as: step.r#as.take(),
        when: step.when.take(),
        needs: take(&mut step.needs),
        repeat: step.repeat.take(),
        concurrency: step.concurrency.take(),
        on_error: take(&mut step.on_error),
        save: step.save.take(),
        flatten: step.flatten.take(),
        worktree: step.worktree.take(),
        runs_on: step.runs_on.take(),
        merge: !lands_its_own && take(&mut step.merge),
        ..StepSpec::default()
    }
}
