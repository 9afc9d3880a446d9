// Runs one agent for each ticket, and prints each answer as it arrives.
use callsheet::{Callsheet, EventKind, Pipeline, Returns, Step};

#[tokio::main(flavor = "current_thread")]
async fn main() -> callsheet::Result<()> {
    let callsheet = Callsheet::builder().build().await?;
    let step = Step {
        returns: Some(Returns::shape("{order: integer}")?),
        ..Step::new("Which order is this about? {{ item.text }}")
    };
    let run = callsheet.run(Pipeline::map("examples/tickets.csv", step)).await?;

    let mut events = run.subscribe();
    while let Some(event) = events.next().await? {
        if let EventKind::AgentFinished { index, output: Some(output), .. } = event.kind {
            println!("row {index}: {}", output.get());
        }
    }
    let report = run.wait().await?;
    println!("{}: {} of {} rows", report.status, report.items.ok, report.items.total);
    Ok(())
}
