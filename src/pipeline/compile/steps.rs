//! From one written step to its plan, but for what it needs of other steps.

use super::agent;
use super::layout::{Node, Role};
use crate::domain::checks::Check;
use crate::domain::plan::{Plan, StepPlan};
use crate::domain::shape::{Shape, schema_for};
use crate::domain::template::lone_expression;
use crate::domain::wiring::{Group, OwnCheckout, Rounds, Source, Wiring, Work, check_label};
use crate::error::{Error, Result, unknown};
use crate::pipeline::{ForEach, OnError, Returns, Reuse, Step, StepSpec};
use crate::rows::read_text;

/// Names that templates have a use for already.
const TAKEN: [&str; 6] = ["inputs", "steps", "index", "output", "round", "previous"];

fn is_a_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_alphabetic() || first == '_')
        && name.chars().all(|letter| letter.is_alphanumeric() || letter == '_')
}

/// It is of one kind, and has no key that would do nothing.
pub fn check_keys(node: &Node) -> Result<()> {
    let spec = &node.spec;
    if !is_a_name(&node.name) {
        let error = Error::input(format!(
            "`{}` cannot be a step's name, since no template could use it",
            node.name
        ));
        return Err(
            node.point("", error.next("use letters, digits and `_`, and begin with a letter"))
        );
    }
    let kinds = [
        ("prompt", spec.prompt.is_some()),
        ("prompt_file", spec.prompt_file.is_some()),
        ("run", spec.run.is_some()),
        ("approve", spec.approve.is_some()),
        ("steps", !spec.steps.is_empty()),
        ("uses", spec.uses.is_some()),
    ];
    let mut present = kinds.iter().filter(|(_, is_there)| *is_there).map(|(key, _)| *key);
    let advice = "give it one of `prompt`, `prompt_file`, `run`, `approve`, `steps` and `uses`";
    let kind = match (present.next(), present.next()) {
        (Some(kind), None) => kind.trim_end_matches("_file"),
        (None, _) => return Err(node.point("", Error::input("the step does nothing").next(advice))),
        (Some(first), Some(second)) => {
            return Err(node.point(
                second,
                Error::input(format!("a step cannot have both {first} and {second}")).next(advice),
            ));
        }
    };
    let is_a_command = |check: &Check| matches!(check, Check::Run(_));
    let (agents, groups, shaped) =
        (&["prompt"][..], &["steps", "uses"][..], &["prompt", "run"][..]);
    let own_keys = [
        ("system", spec.system.is_some(), agents),
        ("model", !spec.model.is_empty(), agents),
        ("params", !spec.params.is_empty(), agents),
        ("tools", !spec.tools.is_empty(), agents),
        ("attempts", spec.attempts.is_some(), agents),
        ("max_turns", spec.max_turns.is_some(), agents),
        ("check", !spec.check.iter().all(is_a_command), agents),
        ("check", !spec.check.is_empty(), &["prompt", "steps", "uses"]),
        ("returns", spec.returns.is_some(), shaped),
        ("schema", spec.schema.is_some(), shaped),
        ("reuse", spec.reuse.is_some(), shaped),
        ("stdin", spec.stdin.is_some(), &["run"]),
        ("idempotent", spec.idempotent, &["run"]),
        ("output", spec.output.is_some(), &groups[..1]),
        ("with", !spec.with.is_empty(), &groups[1..]),
    ];
    if let Some((key, _, kinds)) =
        own_keys.iter().find(|(_, is_there, kinds)| *is_there && !kinds.contains(&kind))
    {
        let error = Error::input(format!("this {key} does nothing in a step with {kind}"));
        return Err(node.point(
            key,
            error.next(format!("remove it, or move it to a step with `{}`", kinds[0])),
        ));
    }
    let misfit = match &spec.r#as {
        Some(_) if spec.for_each.is_none() => {
            Some(("as", "there is no item to name", "add `for_each`"))
        }
        Some(name) if !is_a_name(name) || TAKEN.contains(&name.as_str()) => {
            Some(("as", "an item cannot be called that", "choose another name"))
        }
        _ if spec.returns.is_some() && spec.schema.is_some() => {
            Some(("schema", "it has both returns and schema", "keep one"))
        }
        _ => None,
    };
    misfit
        .map_or(Ok(()), |(key, what, advice)| Err(node.point(key, Error::input(what).next(advice))))
}

pub fn plan(node: &Node, all: &[Node], notices: &mut Vec<String>) -> Result<StepPlan> {
    let spec = &node.spec;
    let around = || std::iter::successors(Some(node), |node| all.get(node.group?));
    // A group's is for each of the steps in it.
    let timeout = around().find_map(|node| node.spec.timeout);
    let plain =
        |prompt: &String| StepPlan { prompt: prompt.clone(), timeout, ..StepPlan::default() };
    let (work, step) = match (&node.role, &spec.run, &spec.approve) {
        (Role::Output(value), ..) => (Work::Value(value.clone()), StepPlan::default()),
        (Role::Group { members, is_wrapper, inputs }, ..) => {
            let group = Group {
                members: members.clone(),
                is_wrapper: *is_wrapper,
                inputs: inputs.clone(),
                reads: Vec::new(),
                rounds: spec
                    .repeat
                    .clone()
                    .map(|repeat| Rounds { until: repeat.until, max: repeat.max.max(1) }),
                worktree: spec
                    .worktree
                    .clone()
                    .map(|it| OwnCheckout { setup: it.setup, branch: it.branch }),
            };
            (
                Work::Group(group.into()),
                StepPlan { checks: spec.check.clone(), ..StepPlan::default() },
            )
        }
        (_, Some(command), _) => {
            let schema = returns(node)?.map(|returns| returns.0);
            schema.clone().map(Shape::new).transpose()?;
            (
                Work::Command { idempotent: spec.idempotent },
                StepPlan { system: spec.stdin.clone(), schema, ..plain(command) },
            )
        }
        (.., Some(question)) => (Work::Question, plain(question)),
        _ => (
            Work::Agent,
            agent::plan(&Step { timeout, ..as_agent(node)? }, &node.settings, &[], notices)?,
        ),
    };
    let checkouts = around().filter(|node| node.spec.worktree.is_some()).count();
    let is_wrapped = node
        .group
        .is_some_and(|group| matches!(all[group].role, Role::Group { is_wrapper: true, .. }));
    let owner = if is_wrapped { around().nth(1).unwrap_or(node) } else { node };
    if checkouts > 1 {
        return Err(Error::input("it has a `worktree` inside another")
            .next("remove one: a group's steps share its checkout"));
    }
    if spec.merge && owner.spec.worktree.is_none() {
        return Err(
            Error::input("`merge` has no checkout to land").next("add `worktree: true` beside it")
        );
    }
    let runs_on = around().find_map(|node| node.spec.runs_on.as_ref()).map(|it| it.to_lowercase());
    runs_on.iter().try_for_each(|label| check_label(label))?;
    if spec.runs_on.is_some() && checkouts > 0 && spec.worktree.is_none() {
        return Err(Error::input("it has `runs_on` inside a worktree, which stays on one machine")
            .next("move it to the group that has the `worktree`"));
    }
    let wiring = Wiring {
        runs_on,
        work,
        group: node.group,
        depth: node.depth,
        when: spec.when.clone(),
        for_each: spec.for_each.clone().map(source).transpose()?,
        alias: spec.r#as.clone(),
        concurrency: spec.concurrency,
        continues: spec.on_error == OnError::Continue,
        save: spec.save.clone(),
        flatten: spec.flatten.clone(),
        reuse_while: if let Some(Reuse::While(globs)) = &spec.reuse {
            globs.clone()
        } else {
            Vec::new()
        },
        in_worktree: checkouts > 0,
        merges: spec.merge,
        ..Wiring::default()
    };
    Ok(StepPlan { name: node.name.clone(), wiring, ..step })
}

pub fn may_reuse(node: &Node) -> Option<bool> {
    node.spec.reuse.as_ref().map(|reuse| !matches!(reuse, Reuse::Allowed(false)))
}

fn as_agent(node: &Node) -> Result<Step> {
    let StepSpec {
        prompt,
        prompt_file,
        system,
        model,
        params,
        tools,
        check,
        attempts,
        max_turns,
        ..
    } = node.spec.clone();
    let from_file = prompt_file.map(|path| read_text(&node.file.beside(&path)?)).transpose()?;
    Ok(Step {
        prompt: from_file.map(|text| text.replace("\r\n", "\n")).or(prompt).unwrap_or_default(),
        system,
        models: if model.is_empty() { node.file.spec.model.clone() } else { model },
        params,
        tools: Some(tools),
        returns: returns(node)?,
        checks: check,
        attempts,
        max_turns,
        timeout: None,
        runs_on: None,
    })
}

fn returns(node: &Node) -> Result<Option<Returns>> {
    let short = node.spec.returns.as_ref().map(|shape| schema_for(shape).map(Returns::schema));
    short
        .or(node.spec.schema.as_ref().map(|path| Returns::schema_file(&node.file.beside(path)?)))
        .transpose()
}

fn source(written: ForEach) -> Result<Source> {
    let list = |written: serde_json::Value| match written.as_str() {
        Some(text) if lone_expression(text).is_none() => {
            Err(Error::input("`for_each` is given text, which is no list")
                .next("write {file: PATH}, {glob: PATTERN}, a list, or \"{{ an expression }}\""))
        }
        _ => Ok(written),
    };
    Ok(match written {
        ForEach::File { file, format, encoding, sheet } => {
            Source::File { path: file, format, encoding, sheet }
        }
        ForEach::Glob(patterns) => Source::Glob(patterns),
        ForEach::Batches { batches, max_tokens } => {
            Source::Batches { of: list(batches.into())?, max_tokens }
        }
        ForEach::Items(items) => Source::Items(list(items)?),
    })
}

/// A group's answer is its last step's, and so has that shape.
pub fn inherit(plan: &mut Plan, nodes: &[Node]) -> Result<()> {
    for at in (0..plan.steps.len()).rev() {
        if let Some(last) = plan.members(Some(at)).last().map(|last| &plan.steps[last]) {
            plan.steps[at].schema = last.schema.clone().filter(|_| !last.has_rows());
        }
        check_flatten(&plan.steps[at]).map_err(|error| nodes[at].point("flatten", error))?;
    }
    Ok(())
}

fn check_flatten(step: &StepPlan) -> Result<()> {
    let (Some(field), fields) =
        (&step.wiring.flatten, step.schema.as_ref().and_then(|it| it["properties"].as_object()))
    else {
        return Ok(());
    };
    match fields.map(|fields| (fields, fields.get(field))) {
        None if step.wiring.as_group().is_some() => Ok(()),
        Some((_, Some(shape))) if shape["type"] == "array" || shape.get("type").is_none() => Ok(()),
        Some((fields, None)) => Err(unknown("field", field, fields.keys().map(String::as_str))),
        _ => Err(Error::input(format!("`{field}` is not a returned list"))
            .next(format!("add `returns: {{{field}: list<string>}}`, or a list of maps"))),
    }
}
