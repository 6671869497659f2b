; Notes in a call's key which tensors share their storage with another, for targets that specialise on that.

declare ptr @PyObject_VectorcallMethod(ptr, ptr, i64, ptr)

; `methods` is the names `untyped_storage`, `data_ptr` and `nbytes`. False if a tensor's storage cannot be had.
define internal i1 @mark_overlaps(ptr %call, ptr %methods) {
entry:
  %starts = alloca [$most_entries x i64]
  %ends = alloca [$most_entries x i64]
  %entries = load i64, ptr %call
  br label %each
each:
  %index = phi i64 [ 0, %entry ], [ %index.next, %look ], [ %index.next, %each_earlier ]
  %is_done = icmp eq i64 %index, %entries
  br i1 %is_done, label %done, label %look
look:
  %index.next = add i64 %index, 1
  %start.at = getelementptr i64, ptr %starts, i64 %index
  %end.at = getelementptr i64, ptr %ends, i64 %index
  store i64 0, ptr %start.at
  store i64 0, ptr %end.at
  %tensor.at = getelementptr %Call, ptr %call, i32 0, i32 $call_tensors, i64 %index
  %tensor = load ptr, ptr %tensor.at
  %is_tensor = icmp ne ptr %tensor, null
  br i1 %is_tensor, label %ask, label %each
ask:
  %storage = call ptr @call_method(ptr %tensor, ptr %methods, i64 0)
  %has_storage = icmp ne ptr %storage, null
  br i1 %has_storage, label %measure, label %failed
measure:
  %start = call i64 @number_from(ptr %storage, ptr %methods, i64 1)
  %size = call i64 @number_from(ptr %storage, ptr %methods, i64 2)
  call void @Py_DecRef(ptr %storage)
  %end = add i64 %start, %size
  store i64 %start, ptr %start.at
  store i64 %end, ptr %end.at
  %either = or i64 %start, %size
  %is_measured = icmp sge i64 %either, 0
  br i1 %is_measured, label %each_earlier, label %failed
each_earlier:
  %other = phi i64 [ 0, %measure ], [ %other.next, %compare ], [ %other.next, %mark ]
  %is_compared = icmp eq i64 %other, %index
  br i1 %is_compared, label %each, label %compare
compare:
  %other.next = add i64 %other, 1
  %other_start.at = getelementptr i64, ptr %starts, i64 %other
  %other_start = load i64, ptr %other_start.at
  %other_end.at = getelementptr i64, ptr %ends, i64 %other
  %other_end = load i64, ptr %other_end.at
  %starts_before = icmp ult i64 %start, %other_end
  %ends_after = icmp ugt i64 %end, %other_start
  %overlaps = and i1 %starts_before, %ends_after
  br i1 %overlaps, label %mark, label %each_earlier
mark:
  call void @mark(ptr %call, i64 %index)
  call void @mark(ptr %call, i64 %other)
  br label %each_earlier
failed:
  call void @PyErr_Clear()
  br label %done
done:
  ret i1 %is_done
}

; Sets a bit of the entry's first word that no keyword's number reaches.
define internal void @mark(ptr %call, i64 %index) {
  %role.at = getelementptr %Call, ptr %call, i32 0, i32 $call_words, i64 %index
  %role = load i64, ptr %role.at
  %marked = or i64 %role, 4294967296
  store i64 %marked, ptr %role.at
  ret void
}

define internal ptr @call_method(ptr %object, ptr %methods, i64 %which) {
  %self.at = alloca ptr
  store ptr %object, ptr %self.at
  %name = call ptr @PyTuple_GetItem(ptr %methods, i64 %which)
  %result = call ptr @PyObject_VectorcallMethod(ptr %name, ptr %self.at, i64 1, ptr null)
  ret ptr %result
}

; What a method gives, or -1 if it fails.
define internal i64 @number_from(ptr %object, ptr %methods, i64 %which) {
entry:
  %overflow.at = alloca i32
  %result = call ptr @call_method(ptr %object, ptr %methods, i64 %which)
  %has_failed = icmp eq ptr %result, null
  br i1 %has_failed, label %failed, label %read
read:
  %number = call i64 @PyLong_AsLongLongAndOverflow(ptr %result, ptr %overflow.at)
  call void @Py_DecRef(ptr %result)
  ret i64 %number
failed:
  call void @PyErr_Clear()
  ret i64 -1
}
