// The `goal` dialect: GOAL schedules, instantiated. An operation waits for its token operands, and for the earlier
// operations of its rank whose regions conflict with its own.
irdl.dialect @goal {
  irdl.type @token
  irdl.type @buffer_ref
  irdl.type @region_ref

  // Once in a module. Each rank is then a function `@rank0`, `@rank1` and so on.
  irdl.operation @schedule {
    %ranks = irdl.base "#builtin.integer"
    %version = irdl.base "#builtin.integer"
    irdl.attributes {"ranks" = %ranks, "version" = %version}
  }

  // The claim that `goalc check` proves. Its arguments are names, a root and lists of counts.
  irdl.operation @implements {
    %collective = irdl.base "#builtin.string"
    %arguments = irdl.base "#builtin.array"
    irdl.attributes {"collective" = %collective, "arguments" = %arguments}
  }

  // The role is in, out, inout or scratch. It may have a `row_shape`: the extents of its axes after the first.
  irdl.operation @buffer {
    %buffer = irdl.base @goal::@buffer_ref
    %name = irdl.base "#builtin.string"
    %role = irdl.base "#builtin.string"
    %element = irdl.base "#builtin.string"
    %length = irdl.base "#builtin.integer"
    irdl.results(result: %buffer)
    irdl.attributes {"name" = %name, "role" = %role, "element" = %element, "length" = %length}
  }

  // Elements from start up to end.
  irdl.operation @region {
    %buffer = irdl.base @goal::@buffer_ref
    %region = irdl.base @goal::@region_ref
    %start = irdl.base "#builtin.integer"
    %end = irdl.base "#builtin.integer"
    irdl.operands(buffer: %buffer)
    irdl.results(result: %region)
    irdl.attributes {"start" = %start, "end" = %end}
  }

  // Positions start up to end, in row-major order, of an array whose first element is at the offset. Each axis has a
  // size, and steps by its stride if its list is empty. Otherwise the list has the axis's offsets, and the stride is 1.
  irdl.operation @strided {
    %buffer = irdl.base @goal::@buffer_ref
    %region = irdl.base @goal::@region_ref
    %offset = irdl.base "#builtin.integer"
    %sizes = irdl.base "#builtin.array"
    %strides = irdl.base "#builtin.array"
    %lists = irdl.base "#builtin.array"
    %start = irdl.base "#builtin.integer"
    %end = irdl.base "#builtin.integer"
    irdl.operands(buffer: %buffer)
    irdl.results(result: %region)
    irdl.attributes {"offset" = %offset, "sizes" = %sizes, "strides" = %strides, "lists" = %lists, "start" = %start, "end" = %end}
  }

  // Claims that here the region holds what the source held at the start, on the rank that owns it.
  irdl.operation @ensure {
    %region = irdl.base @goal::@region_ref
    %owner = irdl.base "#builtin.integer"
    irdl.operands(region: %region, source: %region)
    irdl.attributes {"owner" = %owner}
  }

  irdl.operation @send_data {
    %token = irdl.base @goal::@token
    %region = irdl.base @goal::@region_ref
    %peer = irdl.base "#builtin.integer"
    %tag = irdl.base "#builtin.integer"
    irdl.operands(data: %region, after: variadic %token)
    irdl.results(done: %token)
    irdl.attributes {"peer" = %peer, "tag" = %tag}
  }

  irdl.operation @recv_data {
    %token = irdl.base @goal::@token
    %region = irdl.base @goal::@region_ref
    %peer = irdl.base "#builtin.integer"
    %tag = irdl.base "#builtin.integer"
    irdl.operands(data: %region, after: variadic %token)
    irdl.results(done: %token)
    irdl.attributes {"peer" = %peer, "tag" = %tag}
  }

  // Messages that have a size but no data. A receive's peer or tag may be -1, for any.
  irdl.operation @send {
    %token = irdl.base @goal::@token
    %peer = irdl.base "#builtin.integer"
    %bytes = irdl.base "#builtin.integer"
    %tag = irdl.base "#builtin.integer"
    irdl.operands(after: variadic %token)
    irdl.results(done: %token)
    irdl.attributes {"peer" = %peer, "bytes" = %bytes, "tag" = %tag}
  }

  irdl.operation @recv {
    %token = irdl.base @goal::@token
    %peer = irdl.base "#builtin.integer"
    %bytes = irdl.base "#builtin.integer"
    %tag = irdl.base "#builtin.integer"
    irdl.operands(after: variadic %token)
    irdl.results(done: %token)
    irdl.attributes {"peer" = %peer, "bytes" = %bytes, "tag" = %tag}
  }

  // The cost is in nanoseconds.
  irdl.operation @calc {
    %token = irdl.base @goal::@token
    %cost = irdl.base "#builtin.integer"
    irdl.operands(after: variadic %token)
    irdl.results(done: %token)
    irdl.attributes {"cost" = %cost}
  }

  irdl.operation @copy {
    %token = irdl.base @goal::@token
    %region = irdl.base @goal::@region_ref
    irdl.operands(from: %region, to: %region, after: variadic %token)
    irdl.results(done: %token)
  }

  // into = left op right
  irdl.operation @reduce {
    %token = irdl.base @goal::@token
    %region = irdl.base @goal::@region_ref
    %op = irdl.base "#builtin.string"
    irdl.operands(left: %region, right: %region, into: %region, after: variadic %token)
    irdl.results(done: %token)
    irdl.attributes {"op" = %op}
  }

  // Each argument is a number, or "in", "out" or "inout" for the next region. It may have a cost, and `shapes`: a list
  // for each argument, which is empty unless that is a region with several axes.
  irdl.operation @exec {
    %token = irdl.base @goal::@token
    %region = irdl.base @goal::@region_ref
    %kernel = irdl.base "#builtin.string"
    %arguments = irdl.base "#builtin.array"
    irdl.operands(after: %token, regions: variadic %region)
    irdl.results(done: %token)
    irdl.attributes {"kernel" = %kernel, "arguments" = %arguments}
  }

  // Ready when all of its operands are.
  irdl.operation @join {
    %token = irdl.base @goal::@token
    irdl.operands(after: variadic %token)
    irdl.results(done: %token)
  }

  // Ready when an operation has started, where its own token means that it has finished.
  irdl.operation @started {
    %token = irdl.base @goal::@token
    irdl.operands(operation: %token)
    irdl.results(done: %token)
  }

  // Makes an operation wait for one that is written after it.
  irdl.operation @requires {
    %token = irdl.base @goal::@token
    irdl.operands(operation: %token, after: %token)
  }
}
