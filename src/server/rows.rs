//! The rows of a request, from JSON or from Arrow, as the columns that a model reads.

use std::collections::HashMap;

use arrow_array::{Array, ArrayRef};
use serde::Deserialize;

use super::json::{self, Member, Object, Objects};
use super::options::{MAX_NESTING, MAX_ROWS, MAX_VALUES};
use super::reply::Refusal;
use super::stream::{Stream, check_type, column_of, values_in};
use crate::data::{Column, ColumnView, TableView, Value};
use crate::error::{Error, Result, invalid};

/// The columns that a model reads.
pub struct Columns {
    pub names: Vec<String>,
    places: HashMap<String, usize>,
    /// For the name of a struct, the places of its fields.
    within: HashMap<String, Vec<usize>>,
}

impl Columns {
    pub fn new(names: Vec<String>) -> Self {
        let mut within: HashMap<String, Vec<usize>> = HashMap::new();
        for (place, name) in names.iter().enumerate() {
            for (dot, _) in name.match_indices('.').take(MAX_NESTING) {
                within.entry(name[..dot].to_owned()).or_default().push(place);
            }
        }
        Self { places: names.iter().cloned().zip(0..).collect(), within, names }
    }

    /// Hands `set` the place and the value of each member that is a column. Others are passed over.
    /// The fields of a struct are first set to None: they are missing, unless anything gives them.
    /// `first` is a guess at the first member's place.
    fn read<'a>(
        &self,
        members: &[Member<'a>],
        prefix: &str,
        first: usize,
        set: &mut impl FnMut(usize, Option<Value<'a>>),
    ) -> Result<()> {
        let mut next = first;
        for Member { name, raw } in members {
            let dotted = (!prefix.is_empty()).then(|| format!("{prefix}.{name}"));
            let name = dotted.as_deref().unwrap_or(name);
            // Members mostly come in the model's order.
            let guess = self.names.get(next).filter(|known| **known == name).map(|_| next);
            if let Some(place) = guess.or_else(|| self.places.get(name).copied()) {
                let value = json::value(raw).map_err(|problem| invalid!("column '{name}': {problem}"))?;
                set(place, Some(value));
                next = place + 1;
            } else if let Some(fields) = self.within.get(name) {
                if let Some(inner) = json::as_object(raw) {
                    fields.iter().for_each(|&place| set(place, None));
                    self.read(&inner.0, name, next, set)?;
                } else if raw.get() == "null" {
                    fields.iter().for_each(|&place| set(place, Some(Value::Missing)));
                }
            }
        }
        Ok(())
    }

    fn values<'a>(&self, object: &Object<'a>) -> Result<Vec<Option<Value<'a>>>> {
        let mut values = vec![None; self.names.len()];
        let mut set = |place: usize, value: Option<Value<'a>>| {
            values[place] = value.or(values[place].take()).or(Some(Value::Missing));
        };
        self.read(&object.0, "", 0, &mut set).map(|()| values)
    }

    fn absent(&self, place: usize, what: &str) -> Error {
        invalid!(
            "{what} no column '{}', nor has the context; pass null for a missing value. /model lists the columns",
            self.names[place]
        )
    }
}

/// One column of a request.
enum Given<'a> {
    Shared(Value<'a>),
    Own(Column),
}

pub struct Rows<'a> {
    columns: Vec<Given<'a>>,
    pub count: usize,
    /// About how many values they hold, with the context's counted for each row.
    pub values: usize,
    /// Whether any cell holds several values, which crosses may multiply.
    pub has_lists: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Body<'a> {
    #[serde(borrow)]
    rows: Objects<'a>,
    #[serde(borrow)]
    context: Option<Object<'a>>,
}

/// The values of some rows, with a row's own cell counted as one.
fn checked_size(rows: usize, context: &[Option<Value>]) -> std::result::Result<usize, Refusal> {
    let size =
        |value: &Option<Value>| if let Some(Value::List(items)) = value { items.len().max(1) } else { 1 };
    if rows > MAX_ROWS {
        return Err(Refusal::too_large(format!("rows: there are {rows}, and the most is {MAX_ROWS}")));
    }
    let values = rows * context.iter().map(size).sum::<usize>();
    if values > MAX_VALUES { Err(too_many_values()) } else { Ok(values) }
}

fn too_many_values() -> Refusal {
    Refusal::too_large(format!(
        "rows: with their context they hold more than {MAX_VALUES} values; send fewer"
    ))
}

fn is_list(value: &Value) -> bool {
    matches!(value, Value::List(_))
}

impl<'a> Rows<'a> {
    pub fn from_json(body: &'a [u8], columns: &Columns) -> std::result::Result<Self, Refusal> {
        let Body { rows, context } = json::parse(body)?;
        let mut context =
            columns.values(&context.unwrap_or_default()).map_err(|problem| invalid!("context: {problem}"))?;
        let count = rows.iter().len();
        let values = checked_size(count, &context)?;
        let first_name = rows.iter().next().and_then(<[_]>::first).map(|member| &*member.name);
        let first = first_name.and_then(|name| columns.places.get(name).copied()).unwrap_or(0);
        let mut has_lists = context.iter().flatten().any(is_list);
        // Empty for a column that no row has.
        let mut own: Vec<Vec<Option<Value>>> = vec![Vec::new(); context.len()];
        for (number, row) in rows.iter().enumerate() {
            let mut set = |place: usize, value: Option<Value<'a>>| {
                let Some(value) = value else {
                    context[place].get_or_insert(Value::Missing);
                    return;
                };
                has_lists |= is_list(&value);
                if count == 1 {
                    context[place] = Some(value);
                } else {
                    if own[place].is_empty() {
                        own[place].resize_with(count, || None);
                    }
                    own[place][number] = Some(value);
                }
            };
            columns
                .read(row, "", first, &mut set)
                .map_err(|problem| invalid!("rows[{number}]: {problem}"))?;
        }
        let given = |(place, (cells, shared)): (usize, (Vec<Option<Value<'a>>>, Option<Value<'a>>))| {
            let absent = |row: usize| columns.absent(place, &format!("rows[{row}] has"));
            match cells.len() {
                0 if count == 0 => Ok(Given::Shared(Value::Missing)),
                0 => shared.map(Given::Shared).ok_or_else(|| absent(0)),
                _ => {
                    let mut filled = Vec::with_capacity(count);
                    for (row, cell) in cells.iter().enumerate() {
                        filled.push(cell.as_ref().or(shared.as_ref()).ok_or_else(|| absent(row))?);
                    }
                    Column::of_values(&columns.names[place], &filled).map(Given::Own)
                }
            }
        };
        let columns = own.into_iter().zip(context).enumerate().map(given).collect::<Result<_>>()?;
        Ok(Self { columns, count, values, has_lists })
    }

    /// The context is JSON in the schema's metadata.
    pub fn from_arrow(stream: &'a Stream, columns: &Columns) -> std::result::Result<Self, Refusal> {
        let Stream { schema, batches } = stream;
        let context = schema.metadata().get("context").map_or(&b"{}"[..], |text| text.as_bytes());
        let context = json::parse(context).and_then(|object| columns.values(&object));
        let context = context.map_err(|problem| invalid!("context: {problem}"))?;
        let count = batches.iter().fold(0, |count: usize, batch| count.saturating_add(batch.num_rows()));
        let values = checked_size(count, &context)?;
        let mut size = 0;
        let mut given = Vec::new();
        for (place, (name, shared)) in columns.names.iter().zip(context).enumerate() {
            check_type(schema, name)?;
            let chunks: Option<Vec<ArrayRef>> = batches.iter().map(|batch| column_of(batch, name)).collect();
            let Some(chunks) = chunks.filter(|chunks| !chunks.is_empty()) else {
                let shared = shared.or((count == 0).then_some(Value::Missing));
                given.push(Given::Shared(shared.ok_or_else(|| columns.absent(place, "the rows have"))?));
                continue;
            };
            size = chunks
                .iter()
                .fold(size, |size: usize, chunk| size.saturating_add(values_in(&chunk.to_data())));
            if size > MAX_VALUES {
                return Err(too_many_values());
            }
            given.push(Given::Own(Column::new(name, chunks[0].data_type().clone(), chunks, 0)));
        }
        Ok(Self { columns: given, count, values: values.max(size), has_lists: true })
    }

    pub fn candidates(&self) -> TableView<'_> {
        let columns = self.columns.iter().map(|given| match given {
            Given::Shared(value) => ColumnView::Shared(value.clone()),
            Given::Own(column) => column.clone().into(),
        });
        TableView { columns: columns.collect(), rows: self.count }
    }
}
