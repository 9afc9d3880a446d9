//! An agent with a tool of this program's own. It uses the model that your settings name.

use callsheet::{Callsheet, Pipeline, Step, Tool, ToolOutput};

struct LookUpOrder;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Order {
    /// The order's number, as the customer gave it.
    number: u32,
}

impl Tool for LookUpOrder {
    type Arguments = Order;

    fn name(&self) -> &str {
        "look_up_order"
    }

    fn description(&self) -> &str {
        "Find out where an order is."
    }

    fn read_only(&self) -> bool {
        true
    }

    async fn call(&self, Order { number }: Order) -> ToolOutput {
        match number {
            77105 => Ok("It left Hamburg on Monday.".into()),
            _ => Err(format!("there is no order {number}").into()),
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> callsheet::Result<()> {
    let callsheet = Callsheet::builder().tool(LookUpOrder).build().await?;
    let tools = Some(vec!["look_up_order".into()]);
    let step = Step { tools, ..Step::new("Where is order 77105?") };
    let report = callsheet.run(Pipeline::ask(step)).await?.wait().await?;
    match report.output {
        Some(answer) => println!("{}", answer.to_plain()),
        None => println!("{}: {}", report.status, report.error.unwrap_or_default()),
    }
    Ok(())
}
