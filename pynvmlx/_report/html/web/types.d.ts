// The data that contents.py writes, and what the scripts make of it. Times are nanoseconds from the
// start of the recording. What is missing is -1 or null.

type Numbers = Float64Array | Float32Array;
type Span = [number, number];
// biome-ignore lint/suspicious/noExplicitAny: a table's columns are known only at run time.
type Row = Record<string, any>;
type Settings = Record<string, string | string[]>;
type Columns = Record<string, (string | number | boolean | null)[]>;

interface Frame {
  function: string;
  file: string;
  line: number;
  first_line: number;
  kind: string;
  source: string | null;
  is_user: boolean;
  /** The class of a module, or "". */
  type: string;
}

interface StoredTree {
  parent: Numbers;
  frame: Numbers;
  frames: Columns;
  is_aside: Numbers;
  is_backward: Numbers;
  libraries: boolean;
}

interface Tree extends Omit<StoredTree, "frames"> {
  frames: Frame[];
  /** The node of each kind of event. */
  nodes: Numbers;
}

interface Finding {
  kind: string;
  title: string;
  evidence: string;
  advice: string;
  at_stake_ns: number;
  file: string | null;
  line: number;
  source: string | null;
  process: number;
  device: number;
  example: Span | null;
}

interface Grouping {
  rows: [string, string | null, string | null, number, string | null, boolean][];
  owners: Numbers;
  is_outermost: Numbers;
}

interface Curve {
  metric: string;
  unit: string;
  mean: Numbers;
  low?: Numbers;
  high?: Numbers;
  looks_back: boolean;
  is_implied: boolean;
}

interface StoredSamples {
  device: number;
  steps: Numbers;
  period_ns: number;
  /** Of the readings themselves, which differs where they are joined. */
  sampling_period_ns: number;
  is_coarse: boolean;
  curves: Curve[];
}

interface Samples extends StoredSamples {
  times: Float64Array;
}

interface Place {
  process: number;
  device: number;
  number: number;
  role: string;
}

interface StoredTimeline {
  categories: string[];
  memory_kinds: string[];
  names: string[];
  /** A range's name with that of the row that it may share, and the rows that count a loop's turns. */
  families: [string, string][];
  numbered_families: string[];
  /** Each kernel's name with its row in the table of categories. */
  kernel_categories: [string, string][];
  /** Each range that is an operator, with its row in the table of operators. */
  operators: [string, string][];
  kinds: Record<string, Numbers>;
  chains: Record<"inner" | "name_id", Numbers>;
  tracks: (Place & { lanes: number[] })[];
  events: Record<string, Numbers>;
  span_ns: number;
  step_ns: number;
}

/** `held` has the first frame's bytes at every snapshot, then the second's, and so on. */
interface Holders {
  frames: Columns;
  held: Numbers;
}

interface MemoryGrouping {
  bands: Holders;
  /** A box includes those below it, and precedes them. */
  boxes: Holders & { parent: Numbers };
}

/** One process's memory on one GPU. Each array has a value for each snapshot. */
interface Memory {
  process: number;
  device: number;
  times: Numbers;
  end_ns: number;
  live_bytes: Numbers;
  cached_bytes: Numbers;
  earlier_bytes: Numbers;
  requested_bytes: Numbers;
  capacity_bytes: number;
  /** The index of that snapshot. */
  peak: number;
  uses: string[];
  /** The line whose request failed, or "". */
  askers: string[];
  line: MemoryGrouping;
  module: MemoryGrouping | null;
}

/** A row for each rank, and a column for each `width` steps. */
interface Ranks {
  processes: Numbers;
  width: number;
  columns: number;
  /** Row by row. The times are sums over the cell's `count` steps, which is 0 after a rank's last. */
  cells: Record<
    "count" | "start_ns" | "wall_ns" | "computing_ns" | "kernels_ns" | "busy_ns",
    Numbers
  >;
  /** When each rank's recording ends, and its earliest unfinished kernel. */
  ends: {
    end_ns: number;
    kernel: { name: string; time_ns: number; communicates: boolean } | null;
  }[];
}

interface RankEnd {
  level: number;
  text: string;
}

interface Collectives {
  kinds: string[];
  /** Ordered by process. A kernel that did not finish has the time at which it is drawn, and no total. */
  calls: Record<
    | "process"
    | "start_ns"
    | "total_ns"
    | "kind"
    | "calls"
    | "sequence"
    | "bytes"
    | "comm_size"
    | "match",
    Numbers
  >;
  /** The kernel of the rank that arrived last. `process` is -1 unless every rank finished and agreed. */
  matches: Record<"process" | "start_ns" | "total_ns", Numbers>;
  /** The processes whose earlier calls were left out, each with the start of the last of those. */
  cut: [number, number][];
}

/** A time of one process, for the timeline to show. */
interface Target {
  process: number;
  example: Span | null;
  /** Whether to pick the communication kernel, or unfinished kernel, that starts there. */
  isKernel?: boolean;
}

interface Data {
  title: string;
  version: string;
  start_s: number | null;
  /** Outside it only the events that overlap it are known. */
  window: Span;
  head: string[];
  /** `parts_ns` is empty without steady steps. */
  headline: {
    answer: string;
    basis: string;
    step_ns: number;
    parts_ns: number[];
    compile_wall_ns: number;
  };
  command: string | null;
  wall_ns: number;
  has_failed: boolean;
  launches: number;
  no_work: [string, string[]] | null;
  has_stacks: boolean;
  no_calls: string | null;
  losses: string[];
  notes: string[];
  is_shifted: boolean;
  findings: {
    caveat: string;
    raised: Finding[];
    unchecked: Record<string, string>;
    labels: Record<string, string>;
    /** The kinds that lead to the memory tab. */
    of_memory: string[];
  };
  tables: Record<string, Columns>;
  sizes: Record<string, number>;
  labels: [string, string][];
  views: {
    key: string;
    title: string;
    about: string;
    if_empty: string;
    columns: DeclaredColumn[];
  }[];
  counters: DeclaredColumn[];
  reasons: Record<string, string>;
  paths: [string, string][];
  processes: Columns;
  devices: { host: string[]; name: string[]; kernels_ns: Numbers; work_ns: Numbers };
  /** A GPU, and from when to when a kernel that did not finish may have run on it. */
  unfinished: [number, number, number][];
  /** A process, or a GPU, and from when to when it was not traced. */
  unseen: [number, number, number][];
  unseen_on_gpus: [number, number, number][];
  stacks: Record<"parent" | "frame", Numbers>;
  frames: Columns;
  tree: StoredTree & {
    is_compiling: Numbers;
    has_wall_time: boolean;
    sums_threads: boolean;
    by: Record<string, Grouping>;
  };
  /** With library frames if `tree` has none, and the reverse. */
  other_tree: StoredTree | null;
  modules: {
    parent: number[];
    name: string[];
    /** The name that it has if it is folded with its siblings. */
    pattern: string[];
    type: (string | null)[];
    is_called: boolean[];
    is_repeated: boolean[];
    model: string | null;
  };
  /** The first is of the process with the highest peak. */
  memory: Memory[];
  ranks: Ranks | null;
  collectives: Collectives;
  timeline: StoredTimeline;
  samples: StoredSamples[];
}

/** Events in order of time, none of which overlaps another. */
interface Lane {
  start: Numbers;
  end: Numbers;
  kind: Numbers;
  queued: Numbers;
  /** In a coarse timeline, how many events each stands for, and its time between them. */
  joined?: Numbers;
  idle?: Numbers;
  /** The busy time before each event. It is worked out at the first need. */
  sums?: Float64Array;
}

interface Track extends Place {
  lanes: Lane[];
}

interface Picked {
  track: Track;
  lane: Lane;
  index: number;
}

/** The tables of the whole recording or of a span, and the count and time of each kind of event. */
interface Measures {
  span: Span | null;
  tables: Record<string, Row[]>;
  count: Numbers;
  total: Numbers;
}

/** One strip of the timeline. */
interface Strip {
  y: number;
  height: number;
  label: string;
  hint: string;
  /** What a click on its label folds or unfolds. */
  key?: string;
  isOpen?: boolean;
  isGroup?: boolean;
  track?: Track;
  lanes?: Lane[];
  samples?: Samples;
  curve?: Curve;
}

/** Where the timeline is, and its size in CSS pixels. */
interface Viewport {
  from: number;
  to: number;
  left: number;
  width: number;
  top: number;
  height: number;
}

/** A `Column` of _analysis/summary/view.py. */
interface DeclaredColumn {
  key: string;
  heading: string;
  unit: string;
  about: string;
  is_summed: boolean;
  is_optional: boolean;
}

interface Column extends DeclaredColumn {
  format: (value: number, row: Row) => string;
}

type RowKey = string | number;

interface Ownership {
  /** Finds the keys of the rows that a kind of event counts toward, from the innermost. */
  among: (rows: Row[]) => (kind: number) => RowKey[];
  isBackward: (kind: number) => boolean;
}

/** A row or a box, whose kernels are listed. */
interface Owner {
  /** It changes whenever `owns` may. */
  id: string;
  name: (Node | string)[];
  measures: Measures;
  owns: (kind: number) => boolean;
  isSelf: (kind: number) => boolean;
  isBackward: (kind: number) => boolean;
}

interface FlameSettings {
  mode: string;
  group: string;
  tree: Tree;
}

/** One box on the way down to an event. */
interface Step {
  label: string;
  /** Its source line, or its whole name. */
  more?: string | null;
  colour: string;
}

interface Band extends Step {
  held: Numbers;
}

interface Box extends Step {
  /** Nanoseconds or bytes. */
  value: number;
  backward: number;
  count: number;
  children: Map<string, Box>;
}

interface TableShape {
  title: string;
  columns: Column[];
  name: (row: Row) => (Node | string)[];
  /** The name in full, to copy. */
  whole?: (row: Row) => string;
  /** The totals that are not plain sums. */
  unsummed?: (measures: Measures, rows: Row[]) => Row;
  ownership?: Ownership;
  /** The categories of the events that its rows count. */
  counts?: string[];
  none: string;
  remark?: string;
}

interface View {
  element: HTMLElement;
  /** Called whenever it is shown, and while it is shown whenever the address changes. */
  refresh: () => void;
}
