; SYCL's end of the native launcher. native.py declares and fills the structure.

declare ptr @DPCTLQueue_SubmitNDRange(ptr, ptr, ptr, ptr, i64, ptr, ptr, i64, ptr, i64)
declare void @DPCTLEvent_Delete(ptr)

; Launches the grid that the first three slots give. The result is 0, 1 if it is refused, or -1 with an exception set.
define i32 @run(ptr %launch, ptr %slots, i64 %unused_threads, ptr %unused_fault) {
entry:
  %x = load i64, ptr $GridSizes(%slots).x
  %y = load i64, ptr $GridSizes(%slots).y
  %z = load i64, ptr $GridSizes(%slots).z
  %x.float = sitofp i64 %x to double
  %y.float = sitofp i64 %y to double
  %z.float = sitofp i64 %z to double
  %plane = fmul double %x.float, %y.float
  %programs = fmul double %plane, %z.float
  %most = load double, ptr $Launch(%launch).most_programs
  %fits = fcmp ole double %programs, %most
  br i1 %fits, label %find_queue, label %refused
find_queue:
  %finder = load ptr, ptr $Launch(%launch).find_queue
  %number = call ptr @PyObject_CallNoArgs(ptr %finder)
  %has_number = icmp ne ptr %number, null
  br i1 %has_number, label %read_queue, label %error
read_queue:
  %address = call i64 @PyLong_AsUnsignedLongLong(ptr %number)
  call void @Py_DecRef(ptr %number)
  %has_queue = icmp ne i64 %address, -1
  br i1 %has_queue, label %submit, label %error
submit:
  %queue = inttoptr i64 %address to ptr
  %is_submitted = call i1 @submit(ptr %launch, ptr %queue, ptr %slots, i64 %x, i64 %y, i64 %z)
  br i1 %is_submitted, label %done, label %refused
refused:
  ret i32 1
done:
  ret i32 0
error:
  ret i32 -1
}

; As `XpuProgram._submit`.
define internal i1 @submit(ptr %launch, ptr %queue, ptr %slots, i64 %x, i64 %y, i64 %z) {
entry:
  %count = load i64, ptr $Launch(%launch).parameter_count
  %kinds = load ptr, ptr $Launch(%launch).kinds
  %arguments = alloca ptr, i64 %count
  %range = alloca [3 x i64]
  %values = getelementptr %GridSizes, ptr %slots, i64 1
  br label %each
each:
  %index = phi i64 [ 0, %entry ], [ %index.next, %add ]
  %is_done = icmp eq i64 %index, %count
  br i1 %is_done, label %enqueue, label %add
add:
  %kind.at = getelementptr i32, ptr %kinds, i64 %index
  %kind = load i32, ptr %kind.at
  %is_pointer = icmp eq i32 %kind, $pointer_argument
  %value.at = getelementptr i64, ptr %values, i64 %index
  %value = load ptr, ptr %value.at
  %argument = select i1 %is_pointer, ptr %value, ptr %value.at
  %argument.at = getelementptr ptr, ptr %arguments, i64 %index
  store ptr %argument, ptr %argument.at
  %index.next = add i64 %index, 1
  br label %each
enqueue:
  %threads = load i64, ptr $Launch(%launch).threads
  %width = mul i64 %x, %threads
  %with_z = insertvalue [3 x i64] poison, i64 %z, 0
  %with_y = insertvalue [3 x i64] %with_z, i64 %y, 1
  %sizes = insertvalue [3 x i64] %with_y, i64 %width, 2
  store [3 x i64] %sizes, ptr %range
  %kernel = load ptr, ptr $Launch(%launch).kernel
  %work_group = load ptr, ptr $Launch(%launch).work_group
  %thread_state = call ptr @PyEval_SaveThread()  ; the driver blocks when its queue is full
  %event = call ptr @DPCTLQueue_SubmitNDRange(ptr %kernel, ptr %queue, ptr %arguments, ptr %kinds, i64 %count, ptr %range, ptr %work_group, i64 3, ptr null, i64 0)
  call void @DPCTLEvent_Delete(ptr %event)
  call void @PyEval_RestoreThread(ptr %thread_state)
  %is_submitted = icmp ne ptr %event, null
  ret i1 %is_submitted
}
