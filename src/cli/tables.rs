//! The commands that make, change and remove tables.

use serde_json::json;

use super::Context;
use super::args::{Settings, TableName};
use super::output::count;
use crate::store::check_name;
use crate::{Error, Options, Result, Store};

/// Create a table, and its store if need be
#[derive(clap::Args)]
#[command(
    after_help = "Example: emberkv create model.ember clicks --accessor ctr --set embedx_dim=16"
)]
pub(super) struct Create {
    #[command(flatten)]
    name: TableName,
    /// What the table holds, such as ctr, embedding or bytes
    #[arg(long, value_name = "NAME")]
    accessor: String,
    #[command(flatten)]
    settings: Settings,
}

impl Create {
    pub fn run(self, context: &Context) -> Result<()> {
        let table = &self.name.table;
        check_name("table", table)?;
        let create = context.registry.prepare(&self.accessor, &self.settings.options()?)?;
        let store = context.options.open(&self.name.store)?;
        if store.shared().table(table).is_ok() {
            return Err(Error::bad_input(format!(
                "table `{table}` exists already; `alter` changes its options"
            )));
        }
        create(&store, table)?;
        finish(context, store, table, "Created")
    }
}

/// Change a table's rates and thresholds
#[derive(clap::Args)]
#[command(
    after_help = "Example: emberkv alter model.ember clicks --set embed_sgd.learning_rate=0.01"
)]
pub(super) struct Alter {
    #[command(flatten)]
    name: TableName,
    #[command(flatten)]
    settings: Settings,
}

impl Alter {
    pub fn run(self, context: &Context) -> Result<()> {
        let options = self.settings.options()?;
        if options == Options::new() {
            return Err(Error::bad_input(
                "nothing to change; give --set KEY=VALUE or --config FILE",
            ));
        }
        let store = context.open(&self.name.store)?;
        context.registry.open(&store, &self.name.table)?.alter(&options)?;
        finish(context, store, &self.name.table, "Altered")
    }
}

fn finish(context: &Context, store: Store, table: &str, verb: &str) -> Result<()> {
    let meta = store.shared().table(table)?.meta();
    store.close()?;
    let fields = json!({"table": table, "accessor": meta.accessor, "options": meta.options});
    context.output.summary(&fields, || format!("{verb} the {} table `{table}`.", meta.accessor))
}

/// Delete a table and all that it holds
#[derive(clap::Args)]
#[command(after_help = "Example: emberkv drop model.ember clicks")]
pub(super) struct Drop {
    #[command(flatten)]
    name: TableName,
}

impl Drop {
    pub fn run(self, context: &Context) -> Result<()> {
        let (store, table) = (context.open(&self.name.store)?, &self.name.table);
        let rows = store.shared().table(table)?.count().unwrap_or(0);
        store.drop_table(table)?;
        store.close()?;
        let text = || format!("Dropped `{table}` and its {} rows.", count(rows));
        context.output.summary(&json!({"table": table, "dropped": rows}), text)
    }
}
