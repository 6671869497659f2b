; Repeats a launch that Python has made before, without running Python. See launcher.py for the tables.
;
; Each argument is boiled down to three words of a key (its keyword, what kind of value it is, and the detail that
; specialisation looks at) and to the bits of its slot. The key finds a plan; without one, Python takes over.

; kernel, threads, slot count, watch count, slots with the defaults in place, each argument's slot or -1, watches
%Plan = type { ptr, i64, i64, i64, ptr, ptr, ptr }
; a dictionary and a key (or a cell and null), and the object that must still be there
%Watch = type { ptr, ptr, ptr }
; DLPack's DLTensor: data, device, rank, dtype, shape, strides, byte offset
%Tensor = type { i64, i64, i32, i32, ptr, ptr, i64 }
; NumPy's PyArrayObject: header, data, rank, shape, strides, base, dtype, flags
%NumPyArray = type { [$object_bytes x i8], i64, i32, ptr, ptr, ptr, i64, i32 }

@PyLong_Type = external global i8
@PyFloat_Type = external global i8
@PyBool_Type = external global i8
@PyTuple_Type = external global i8
@NumPyArray_Type = external global i8
@_Py_NoneStruct = external global i8

declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare void @PyErr_Clear()
declare i32 @PyCallable_Check(ptr)
declare i64 @PyTuple_Size(ptr)
declare ptr @PyTuple_GetItem(ptr, i64)
declare ptr @PyDict_GetItem(ptr, ptr)
declare i32 @PyDict_SetItem(ptr, ptr, ptr)
declare ptr @PyDict_Copy(ptr)
declare ptr @PyBytes_FromStringAndSize(ptr, i64)
declare ptr @PyBytes_AsString(ptr)
declare ptr @PyLong_AsVoidPtr(ptr)
declare i64 @PyLong_AsLongLongAndOverflow(ptr, ptr)
declare double @PyFloat_AsDouble(ptr)
declare ptr @PyObject_CallOneArg(ptr, ptr)
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)

; launch(grid, *arguments, **keywords), as a METH_FASTCALL | METH_KEYWORDS function whose `self` is the tables.
define ptr @launch(ptr %tables, ptr %stack, i64 %positional_with_grid, ptr %keywords) {
entry:
  %names = alloca [$most_arguments x ptr]
  %key = alloca [$most_arguments x [3 x i64]]
  %bits = alloca [$most_arguments x i64]
  %arguments = getelementptr ptr, ptr %stack, i64 1
  %positional = sub i64 %positional_with_grid, 1
  %has_keywords = icmp ne ptr %keywords, null
  br i1 %has_keywords, label %count_keywords, label %counted
count_keywords:
  %keyword_count = call i64 @PyTuple_Size(ptr %keywords)
  %with_keywords = add i64 %positional, %keyword_count
  br label %counted
counted:
  %count = phi i64 [ %positional, %entry ], [ %with_keywords, %count_keywords ]
  %parameters = call ptr @PyTuple_GetItem(ptr %tables, i64 $table_parameters)
  %parameter_count = call i64 @PyTuple_Size(ptr %parameters)
  %constants = call ptr @PyTuple_GetItem(ptr %tables, i64 $table_constants)
  %readers = call ptr @PyTuple_GetItem(ptr %tables, i64 $table_readers)
  %is_short = icmp ule i64 %count, $most_arguments
  %is_bindable = icmp ule i64 %positional, %parameter_count
  %is_usual = and i1 %is_short, %is_bindable
  br i1 %is_usual, label %each, label %miss
each:
  %index = phi i64 [ 0, %counted ], [ %index.next, %describe ]
  %is_described = icmp eq i64 %index, %count
  br i1 %is_described, label %look_up, label %find_name
find_name:
  %is_positional = icmp ult i64 %index, %positional
  %keyword_index = sub i64 %index, %positional
  %name_source = select i1 %is_positional, ptr %parameters, ptr %keywords
  %name_index = select i1 %is_positional, i64 %index, i64 %keyword_index
  %name = call ptr @PyTuple_GetItem(ptr %name_source, i64 %name_index)
  %name.at = getelementptr ptr, ptr %names, i64 %index
  store ptr %name, ptr %name.at
  br label %describe
describe:
  %words = getelementptr [3 x i64], ptr %key, i64 %index
  %keyword = select i1 %is_positional, ptr null, ptr %name
  store ptr %keyword, ptr %words
  %value.at = getelementptr ptr, ptr %arguments, i64 %index
  %value = load ptr, ptr %value.at
  %constant = call ptr @PyDict_GetItem(ptr %constants, ptr %name)
  %is_constant = icmp ne ptr %constant, null
  %description = call [3 x i64] @describe(ptr %value, i1 %is_constant, ptr %readers)
  %kind = extractvalue [3 x i64] %description, 0
  %kind.at = getelementptr i64, ptr %words, i64 1
  store i64 %kind, ptr %kind.at
  %detail = extractvalue [3 x i64] %description, 1
  %detail.at = getelementptr i64, ptr %words, i64 2
  store i64 %detail, ptr %detail.at
  %slot = extractvalue [3 x i64] %description, 2
  %slot.at = getelementptr i64, ptr %bits, i64 %index
  store i64 %slot, ptr %slot.at
  %index.next = add i64 %index, 1
  br label %each
look_up:
  %key_size = mul i64 %count, 24
  %key_bytes = call ptr @PyBytes_FromStringAndSize(ptr %key, i64 %key_size)
  %has_key = icmp ne ptr %key_bytes, null
  br i1 %has_key, label %search, label %error
search:
  %plans = call ptr @PyTuple_GetItem(ptr %tables, i64 $table_plans)
  %found = call ptr @PyDict_GetItem(ptr %plans, ptr %key_bytes)
  %is_found = icmp ne ptr %found, null
  br i1 %is_found, label %check, label %miss
check:
  %plan_bytes = call ptr @PyTuple_GetItem(ptr %found, i64 0)
  %plan = call ptr @PyBytes_AsString(ptr %plan_bytes)
  %is_current = call i1 @is_current(ptr %plan)
  br i1 %is_current, label %hit, label %miss
hit:
  call void @Py_DecRef(ptr %key_bytes)
  call void @Py_IncRef(ptr %found)  ; another thread may empty the table while the grid runs
  %grid = load ptr, ptr %stack
  %result = call ptr @follow(ptr %tables, ptr %found, ptr %plan, ptr %grid, ptr %names, ptr %arguments, ptr %bits, i64 %count)
  call void @Py_DecRef(ptr %found)
  ret ptr %result
miss:
  ; general(key, grid, *arguments, **keywords), with None where there is no key
  %owned_key = phi ptr [ null, %counted ], [ %key_bytes, %search ], [ %key_bytes, %check ]
  %is_keyless = icmp eq ptr %owned_key, null
  %shown_key = select i1 %is_keyless, ptr @_Py_NoneStruct, ptr %owned_key
  %longer_count = add i64 %count, 2
  %longer = alloca ptr, i64 %longer_count
  store ptr %shown_key, ptr %longer
  %rest = getelementptr ptr, ptr %longer, i64 1
  %rest_count = add i64 %count, 1
  %rest_size = mul i64 %rest_count, 8
  call void @llvm.memcpy.p0.p0.i64(ptr %rest, ptr %stack, i64 %rest_size, i1 false)
  %general = call ptr @PyTuple_GetItem(ptr %tables, i64 $table_general)
  %longer_positional = add i64 %positional, 2
  %general_result = call ptr @PyObject_Vectorcall(ptr %general, ptr %longer, i64 %longer_positional, ptr %keywords)
  call void @Py_DecRef(ptr %owned_key)
  ret ptr %general_result
error:
  ret ptr null
}

; Fills the slots, runs the grid and gives the compiled kernel.
define internal ptr @follow(ptr %tables, ptr %found, ptr %plan, ptr %grid, ptr %names, ptr %arguments, ptr %bits, i64 %count) {
entry:
  %fault = alloca [$fault_slots x i64]
  %fields = load %Plan, ptr %plan
  %slot_count = extractvalue %Plan %fields, 2
  %slots = alloca i64, i64 %slot_count
  %defaults = extractvalue %Plan %fields, 4
  %slots_size = mul i64 %slot_count, 8
  call void @llvm.memcpy.p0.p0.i64(ptr %slots, ptr %defaults, i64 %slots_size, i1 false)
  %places = extractvalue %Plan %fields, 5
  br label %each
each:
  %index = phi i64 [ 0, %entry ], [ %index.next, %look ], [ %index.next, %fill ]
  %is_filled = icmp eq i64 %index, %count
  br i1 %is_filled, label %size, label %look
look:
  %index.next = add i64 %index, 1
  %place.at = getelementptr i64, ptr %places, i64 %index
  %place = load i64, ptr %place.at
  %has_slot = icmp sge i64 %place, 0
  br i1 %has_slot, label %fill, label %each
fill:
  %value.at = getelementptr i64, ptr %bits, i64 %index
  %value = load i64, ptr %value.at
  %slot = getelementptr i64, ptr %slots, i64 %place
  store i64 %value, ptr %slot
  br label %each
size:
  %is_sized = call i1 @size_grid(ptr %tables, ptr %grid, ptr %names, ptr %arguments, i64 %count, ptr %slots)
  br i1 %is_sized, label %run, label %error
run:
  %kernel = extractvalue %Plan %fields, 0
  %threads = extractvalue %Plan %fields, 1
  %status = call i32 @run_grid(ptr %kernel, ptr %slots, i64 %threads, ptr %fault)
  switch i32 %status, label %faulted [ i32 0, label %done  i32 -1, label %error ]
done:
  %compiled = call ptr @PyTuple_GetItem(ptr %found, i64 1)
  call void @Py_IncRef(ptr %compiled)
  ret ptr %compiled
faulted:
  ; The plan's third item raises the error, given the grid, the status and the fault as bytes.
  %report = alloca { [3 x i64], i64, [$fault_slots x i64] }
  call void @llvm.memcpy.p0.p0.i64(ptr %report, ptr %slots, i64 24, i1 false)
  %report.status = getelementptr i64, ptr %report, i64 3
  %wide_status = sext i32 %status to i64
  store i64 %wide_status, ptr %report.status
  %report.fault = getelementptr i64, ptr %report, i64 4
  %fault_size = mul i64 $fault_slots, 8
  call void @llvm.memcpy.p0.p0.i64(ptr %report.fault, ptr %fault, i64 %fault_size, i1 false)
  %report_size = add i64 %fault_size, 32
  %report_bytes = call ptr @PyBytes_FromStringAndSize(ptr %report, i64 %report_size)
  %raiser = call ptr @PyTuple_GetItem(ptr %found, i64 2)
  %nothing = call ptr @call_and_drop(ptr %raiser, ptr %report_bytes)
  ret ptr %nothing
error:
  ret ptr null
}

; Whether the environment variables and the globals that the plan depends on are as they were.
define internal i1 @is_current(ptr %plan) {
entry:
  %plan.count = getelementptr %Plan, ptr %plan, i32 0, i32 3
  %count = load i64, ptr %plan.count
  %plan.watches = getelementptr %Plan, ptr %plan, i32 0, i32 6
  %watches = load ptr, ptr %plan.watches
  br label %each
each:
  %index = phi i64 [ 0, %entry ], [ %index.next, %compare ]
  %is_done = icmp eq i64 %index, %count
  br i1 %is_done, label %done, label %look
look:
  %watch.at = getelementptr %Watch, ptr %watches, i64 %index
  %watch = load %Watch, ptr %watch.at
  %holder = extractvalue %Watch %watch, 0
  %key = extractvalue %Watch %watch, 1
  %expected = extractvalue %Watch %watch, 2
  %is_cell = icmp eq ptr %key, null
  br i1 %is_cell, label %in_cell, label %in_dictionary
in_cell:
  %content.at = getelementptr i8, ptr %holder, i64 $object_bytes
  %content = load ptr, ptr %content.at
  br label %compare
in_dictionary:
  %item = call ptr @PyDict_GetItem(ptr %holder, ptr %key)
  br label %compare
compare:
  %actual = phi ptr [ %content, %in_cell ], [ %item, %in_dictionary ]
  %is_same = icmp eq ptr %actual, %expected
  %index.next = add i64 %index, 1
  br i1 %is_same, label %each, label %done
done:
  ret i1 %is_done
}

; function(argument), giving up our reference to the argument. A null argument is an error passed on.
define internal ptr @call_and_drop(ptr %function, ptr %argument) {
entry:
  %is_error = icmp eq ptr %argument, null
  br i1 %is_error, label %error, label %call
call:
  %result = call ptr @PyObject_CallOneArg(ptr %function, ptr %argument)
  call void @Py_DecRef(ptr %argument)
  ret ptr %result
error:
  ret ptr null
}
