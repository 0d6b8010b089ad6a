//! The rows of a request, from JSON or from Arrow, as the columns that a model reads.

use std::collections::{HashMap, HashSet};

use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::SchemaRef;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::arrow::{check_type, column_of, decode, values_in};
use super::json::{self, JsonMember, Object};
use super::options::{MAX_NESTING, MAX_ROWS, MAX_VALUES};
use super::reply::{Refusal, refusal};
use super::wishes::{Exposure, Wishes, checked_levels, exposure_column, in_metadata};
use crate::data::{Column, ColumnView, TableView, Value};
use crate::error::{Error, Result, invalid};

/// The columns that a model reads.
pub struct ColumnNames {
    pub names: Vec<String>,
    places: HashMap<String, usize>,
    /// For the name of a struct, the places of its fields.
    within: HashMap<String, Vec<usize>>,
}

impl ColumnNames {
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
    fn read<'a>(
        &self,
        members: &[JsonMember<'a>],
        prefix: &str,
        set: &mut impl FnMut(usize, Option<Value<'a>>),
    ) -> Result<()> {
        let mut next = 0;
        for JsonMember { name, raw } in members {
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
                    self.read(&inner.0, name, set)?;
                } else if raw.get() == "null" {
                    fields.iter().for_each(|&place| set(place, Some(Value::Missing)));
                }
            }
        }
        Ok(())
    }

    pub fn place(&self, name: &str) -> Option<usize> {
        self.places.get(name).copied()
    }

    /// A row with its context, as JSON. The fields of a struct, whose name is `prefix`, may come from both.
    pub fn joined(&self, context: &Object, row: &Object, prefix: &str) -> String {
        let shared: HashMap<&str, _> = context.0.iter().map(|member| (&*member.name, member.raw)).collect();
        let value = |JsonMember { name, raw }: &JsonMember| {
            let dotted = format!("{prefix}{name}");
            let parts = shared.get(&**name).filter(|_| self.within.contains_key(&dotted));
            match parts.and_then(|shared| json::as_object(shared).zip(json::as_object(raw))) {
                Some((shared, own)) => self.joined(&shared, &own, &(dotted + ".")),
                None => raw.get().to_owned(),
            }
        };
        let own = Vec::from_iter(row.0.iter().map(|member| (&*member.name, value(member))));
        let names = HashSet::<&str>::from_iter(own.iter().map(|(name, _)| *name));
        let rest = context.0.iter().map(|member| (&*member.name, member.raw.get()));
        let rest = rest.filter(|(name, _)| !names.contains(name));
        json::written_object(rest.chain(own.iter().map(|(name, value)| (*name, &**value))))
    }

    pub fn values<'a>(&self, object: &Object<'a>) -> Result<Vec<Option<Value<'a>>>> {
        let mut values = vec![None; self.names.len()];
        let mut set = |place: usize, value: Option<Value<'a>>| {
            values[place] = value.or(values[place].take()).or(Some(Value::Missing));
        };
        self.read(&object.0, "", &mut set).map(|()| values)
    }

    fn absent(&self, place: usize, what: &str) -> Error {
        let cure = "pass null for a missing value. /model lists the columns";
        invalid!("{what} no column '{}', nor has the context; {cure}", self.names[place])
    }
}

pub struct RequestRows<'a> {
    pub view: TableView<'a>,
    /// About how many values they hold, with the context's counted for each row.
    pub values: usize,
    /// Whether a cell may hold several values, which crosses may multiply.
    pub may_have_lists: bool,
    pub wishes: Wishes,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RowsBody<'a> {
    #[serde(borrow)]
    rows: Vec<Object<'a>>,
    context: Option<Object<'a>>,
    exposure: Option<Exposure>,
    quantiles: Option<Vec<f64>>,
    #[serde(rename = "unit")]
    _unit: Option<&'a RawValue>,
    #[serde(rename = "user")]
    _user: Option<&'a RawValue>,
}

/// The values of some rows, with a row's own cell counted as one.
fn checked_size(rows: usize, context: &[Option<Value>]) -> Result<usize, Refusal> {
    let size =
        |value: &Option<Value>| if let Some(Value::List(items)) = value { items.len().max(1) } else { 1 };
    if rows > MAX_ROWS {
        return Err(refusal!(PAYLOAD_TOO_LARGE, "rows: there are {rows}, and the most is {MAX_ROWS}"));
    }
    let values = rows * context.iter().map(size).sum::<usize>();
    if values > MAX_VALUES { Err(too_many_values()) } else { Ok(values) }
}

fn too_many_values() -> Refusal {
    refusal!(PAYLOAD_TOO_LARGE, "rows: with their context they hold over {MAX_VALUES} values; send fewer")
}

fn is_list(value: &Value) -> bool {
    matches!(value, Value::List(_))
}

impl<'a> RequestRows<'a> {
    pub fn from_json(body: &'a [u8], columns: &ColumnNames) -> Result<Self, Refusal> {
        let RowsBody { rows, context, exposure, quantiles, .. } = json::parse(body)?;
        let context = context.unwrap_or_default();
        Self::wishing(exposure, quantiles, columns, |columns| Self::of_objects(&rows, &context, columns))
    }

    /// All but the rows is JSON in the schema's metadata.
    pub fn from_arrow(body: &[u8], columns: &ColumnNames) -> Result<Self, Refusal> {
        let (schema, batches) = &decode(body)?;
        let (exposure, quantiles) = (in_metadata(schema, "exposure")?, in_metadata(schema, "quantiles")?);
        Self::wishing(exposure, quantiles, columns, |columns| Self::of_batches(schema, batches, columns))
    }

    /// `read` takes some columns from the request. One of exposures is read as the model's own are.
    fn wishing(
        exposure: Option<Exposure>,
        quantiles: Option<Vec<f64>>,
        columns: &ColumnNames,
        read: impl Fn(&ColumnNames) -> Result<Self, Refusal>,
    ) -> Result<Self, Refusal> {
        let rows = read(columns)?;
        let exposures = match exposure {
            None => None,
            Some(Exposure::Numbers(numbers)) => Some(exposure_column(numbers, rows.view.rows)?),
            Some(Exposure::Column(name)) => {
                let alone = ColumnNames::new(vec![name]);
                read(&alone)?.view.table(&alone.names)?.columns.pop()
            }
        };
        Ok(Self { wishes: Wishes { exposures, levels: checked_levels(quantiles)? }, ..rows })
    }

    pub fn into_owned(self) -> RequestRows<'static> {
        let Self { view, values, may_have_lists, wishes } = self;
        RequestRows { view: view.into_owned(), values, may_have_lists, wishes }
    }

    pub fn of_objects(
        rows: &[Object<'a>],
        context: &Object<'a>,
        columns: &ColumnNames,
    ) -> Result<Self, Refusal> {
        let mut context = columns.values(context).map_err(|problem| invalid!("context: {problem}"))?;
        let count = rows.len();
        let values = checked_size(count, &context)?;
        let mut may_have_lists = context.iter().flatten().any(is_list);
        // Empty for a column that no row has.
        let mut own: Vec<Vec<Option<Value>>> = vec![Vec::new(); context.len()];
        for (number, row) in rows.iter().enumerate() {
            let mut set = |place: usize, value: Option<Value<'a>>| {
                let Some(value) = value else {
                    context[place].get_or_insert(Value::Missing);
                    return;
                };
                may_have_lists |= is_list(&value);
                if count == 1 {
                    context[place] = Some(value);
                } else {
                    if own[place].is_empty() {
                        own[place].resize_with(count, || None);
                    }
                    own[place][number] = Some(value);
                }
            };
            columns.read(&row.0, "", &mut set).map_err(|problem| invalid!("rows[{number}]: {problem}"))?;
        }
        let column = |(place, (cells, shared)): (usize, (Vec<Option<Value<'a>>>, Option<Value<'a>>))| {
            let absent = |row: usize| columns.absent(place, &format!("rows[{row}] has"));
            if cells.is_empty() {
                let shared = shared.or((count == 0).then_some(Value::Missing));
                return shared.map(ColumnView::Shared).ok_or_else(|| absent(0));
            }
            let mut filled = Vec::with_capacity(count);
            for (row, cell) in cells.iter().enumerate() {
                filled.push(cell.as_ref().or(shared.as_ref()).ok_or_else(|| absent(row))?);
            }
            Column::of_values(&columns.names[place], &filled).map(ColumnView::from)
        };
        let columns = own.into_iter().zip(context).enumerate().map(column).collect::<Result<_>>()?;
        Ok(Self {
            view: TableView { columns, rows: count },
            values,
            may_have_lists,
            wishes: Wishes::default(),
        })
    }

    fn of_batches(
        schema: &SchemaRef,
        batches: &[RecordBatch],
        columns: &ColumnNames,
    ) -> Result<Self, Refusal> {
        let context = schema.metadata().get("context").map_or(&b"{}"[..], |text| text.as_bytes());
        let context = json::parse(context).and_then(|object| columns.values(&object));
        let context = context.map_err(|problem| invalid!("context: {problem}"))?;
        let count = batches.iter().map(RecordBatch::num_rows).fold(0, usize::saturating_add);
        let values = checked_size(count, &context)?;
        let mut size = 0;
        let mut views = Vec::new();
        for (place, (name, shared)) in columns.names.iter().zip(context).enumerate() {
            check_type(schema, name)?;
            let chunks: Option<Vec<ArrayRef>> = batches.iter().map(|batch| column_of(batch, name)).collect();
            let Some(chunks) = chunks.filter(|chunks| !chunks.is_empty()) else {
                let shared = shared.or((count == 0).then_some(Value::Missing));
                views.push(ColumnView::Shared(shared.ok_or_else(|| columns.absent(place, "the rows have"))?));
                continue;
            };
            size = chunks.iter().map(|chunk| values_in(&chunk.to_data())).fold(size, usize::saturating_add);
            if size > MAX_VALUES {
                return Err(too_many_values());
            }
            views.push(Column::new(name, chunks[0].data_type().clone(), chunks, 0).into());
        }
        let view = TableView { columns: views, rows: count }.into_owned();
        Ok(Self { view, values: values.max(size), may_have_lists: true, wishes: Wishes::default() })
    }
}
