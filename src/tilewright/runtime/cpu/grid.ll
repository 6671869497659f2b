; Runs a grid. Nothing here holds the GIL but to look for signals.
;
; The launching thread always works on its own grid, and asks for help once what is left looks worth it. Programs are
; claimed in chunks from one counter, so they start in increasing order.

; entry, bytes of scratch, nanoseconds for one program in recent launches
%Kernel = type { ptr, i64, float }
; kernel, argument slots, programs, threads at work, status, where a fault goes, padding, next unclaimed program
%Job = type { ptr, ptr, i64, i64, i32, ptr, [64 x i8], i64, [64 x i8] }

@spare_scratch = internal global ptr null

declare ptr @malloc(i64)
declare void @free(ptr)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @PyErr_CheckSignals()
declare ptr @PyErr_NoMemory()
declare i64 @llvm.smin.i64(i64, i64)
declare i64 @llvm.smax.i64(i64, i64)
declare i64 @llvm.fptosi.sat.i64.f32(float)
declare float @llvm.maxnum.f32(float, float)

; Runs the grid whose sizes lead `slots`. Called with the GIL. Gives 0, or -1 with an exception set, or the kernel's own
; status with `fault` filled in.
define i32 @run_grid(ptr %kernel, ptr %slots, i64 %threads, ptr %fault) {
entry:
  %job = alloca %Job
  %thread_state = alloca ptr
  %sizes = load [3 x i64], ptr %slots
  %x = extractvalue [3 x i64] %sizes, 0
  %y = extractvalue [3 x i64] %sizes, 1
  %z = extractvalue [3 x i64] %sizes, 2
  %xy = mul i64 %x, %y
  %total = mul i64 %xy, %z
  store ptr %kernel, ptr %job
  %job.slots = getelementptr %Job, ptr %job, i32 0, i32 1
  store ptr %slots, ptr %job.slots
  %job.total = getelementptr %Job, ptr %job, i32 0, i32 2
  store i64 %total, ptr %job.total
  %job.threads = getelementptr %Job, ptr %job, i32 0, i32 3
  store i64 1, ptr %job.threads
  %job.status = getelementptr %Job, ptr %job, i32 0, i32 4
  store i32 0, ptr %job.status
  %job.fault = getelementptr %Job, ptr %job, i32 0, i32 5
  store ptr %fault, ptr %job.fault
  %job.next = getelementptr %Job, ptr %job, i32 0, i32 7
  store i64 0, ptr %job.next
  %spare = atomicrmw xchg ptr @spare_scratch, ptr null acq_rel
  %scratch = call ptr @grow_scratch(ptr %spare, ptr %kernel)
  %is_refused = icmp eq ptr %scratch, null
  br i1 %is_refused, label %no_memory, label %start
no_memory:
  call ptr @PyErr_NoMemory()
  ret i32 -1
start:
  %saved = call ptr @PyEval_SaveThread()
  store ptr %saved, ptr %thread_state
  %is_single = icmp eq i64 %total, 1
  br i1 %is_single, label %single, label %many
single:
  call void @run_programs(ptr %job, ptr %scratch, i64 0, i64 1)
  br label %done
many:
  call void @lead(ptr %job, ptr %scratch, i64 %threads, ptr %thread_state)
  br label %done
done:
  %displaced = atomicrmw xchg ptr @spare_scratch, ptr %scratch acq_rel
  call void @free(ptr %displaced)
  %state = load ptr, ptr %thread_state
  call void @PyEval_RestoreThread(ptr %state)
  %status = load i32, ptr %job.status
  ret i32 %status
}

; The launching thread's share of a grid.
define internal void @lead(ptr %job, ptr %scratch, i64 %threads, ptr %thread_state) {
entry:
  %kernel = load ptr, ptr %job
  %kernel.cost = getelementptr %Kernel, ptr %kernel, i32 0, i32 2
  %expected = load atomic float, ptr %kernel.cost monotonic, align 4
  %job.total = getelementptr %Job, ptr %job, i32 0, i32 2
  %total = load i64, ptr %job.total
  %job.next = getelementptr %Job, ptr %job, i32 0, i32 7
  %start = call i64 @now()
  ; Alone, an eighth of the grid comes first, to check the expected cost while there is still work to share.
  %padded = add i64 %total, 7
  %probe = lshr i64 %padded, 3
  br label %decide
decide:
  %cost = phi float [ %expected, %entry ], [ %measured, %again ]
  %solo_limit = phi i64 [ %probe, %entry ], [ %total, %again ]
  %had = phi i64 [ 0, %entry ], [ %helpers, %again ]
  %before = phi i64 [ %start, %entry ], [ %after, %again ]
  %polled = phi i64 [ %start, %entry ], [ %polled.next, %again ]
  %next = load atomic i64, ptr %job.next monotonic, align 8
  %left = sub i64 %total, %next
  %left.f = sitofp i64 %left to float
  %time_left = fmul float %left.f, %cost
  %shares.f = fdiv float %time_left, $share_ns.0
  %shares = call i64 @llvm.fptosi.sat.i64.f32(float %shares.f)
  %usable = call i64 @llvm.smin.i64(i64 %threads, i64 %left)
  %wanted = call i64 @llvm.smin.i64(i64 %usable, i64 %shares)
  %is_worth = icmp sgt i64 %wanted, 1
  %was_alone = icmp eq i64 %had, 0
  %asks = and i1 %is_worth, %was_alone
  br i1 %asks, label %ask, label %work
ask:
  %offered = call i64 @offer(ptr %job, i64 %wanted)
  %woken = call i64 @now()
  br label %work
work:
  %helpers = phi i64 [ %had, %decide ], [ %offered, %ask ]
  %began = phi i64 [ %before, %decide ], [ %woken, %ask ]
  %is_alone = icmp eq i64 %helpers, 0
  %fair = call i64 @fair_chunk(ptr %job)
  %limit = select i1 %is_alone, i64 %solo_limit, i64 %fair
  %count = call i64 @run_chunk(ptr %job, ptr %scratch, i64 %limit, float %cost)
  %is_over = icmp eq i64 %count, 0
  br i1 %is_over, label %finish, label %measure
measure:
  %after = call i64 @now()
  %measured = call float @cost_of(i64 %began, i64 %after, i64 %count)
  %unpolled = sub i64 %after, %polled
  %is_due = icmp sgt i64 %unpolled, $poll_ns
  br i1 %is_due, label %poll, label %again
poll:
  call void @check_signals(ptr %job, ptr %thread_state)
  br label %again
again:
  %polled.next = phi i64 [ %polled, %measure ], [ %after, %poll ]
  br label %decide
finish:
  ; The cost falls slowly: waking workers for nothing is cheaper than running a long program alone.
  %faded = fmul float %expected, 0.5
  %remembered = call float @llvm.maxnum.f32(float %cost, float %faded)
  store atomic float %remembered, ptr %kernel.cost monotonic, align 4
  br i1 %is_alone, label %done, label %gather
gather:
  call void @withdraw(i64 %helpers)
  br label %done
done:
  ret void
}

; A worker's share of a grid. Gives its scratch, which may have moved.
define internal ptr @help(ptr %job, ptr %old_scratch) {
entry:
  %kernel = load ptr, ptr %job
  %kernel.cost = getelementptr %Kernel, ptr %kernel, i32 0, i32 2
  %expected = load atomic float, ptr %kernel.cost monotonic, align 4
  %scratch = call ptr @grow_scratch(ptr %old_scratch, ptr %kernel)
  %start = call i64 @now()
  %is_refused = icmp eq ptr %scratch, null
  br i1 %is_refused, label %done, label %work
work:
  %cost = phi float [ %expected, %entry ], [ %measured, %measure ]
  %before = phi i64 [ %start, %entry ], [ %after, %measure ]
  %limit = call i64 @fair_chunk(ptr %job)
  %count = call i64 @run_chunk(ptr %job, ptr %scratch, i64 %limit, float %cost)
  %is_over = icmp eq i64 %count, 0
  br i1 %is_over, label %done, label %measure
measure:
  %after = call i64 @now()
  %measured = call float @cost_of(i64 %before, i64 %after, i64 %count)
  br label %work
done:
  ret ptr %scratch
}

; Chunks shrink with what is left, so that threads finish together.
define internal i64 @fair_chunk(ptr %job) {
  %job.total = getelementptr %Job, ptr %job, i32 0, i32 2
  %total = load i64, ptr %job.total
  %job.threads = getelementptr %Job, ptr %job, i32 0, i32 3
  %threads = load i64, ptr %job.threads
  %job.next = getelementptr %Job, ptr %job, i32 0, i32 7
  %next = load atomic i64, ptr %job.next monotonic, align 8
  %left = sub i64 %total, %next
  %parts = mul i64 %threads, 3
  %chunk = sdiv i64 %left, %parts
  ret i64 %chunk
}

; Claims and runs about `limit` programs that take `cost` each. Gives how many, or 0 when the job is over.
define internal i64 @run_chunk(ptr %job, ptr %scratch, i64 %limit, float %cost) {
entry:
  %job.status = getelementptr %Job, ptr %job, i32 0, i32 4
  %status = load atomic i32, ptr %job.status monotonic, align 4
  %is_healthy = icmp eq i32 %status, 0
  br i1 %is_healthy, label %claim, label %over
claim:
  %most.f = fdiv float $longest_chunk_ns.0, %cost
  %most = call i64 @llvm.fptosi.sat.i64.f32(float %most.f)
  %least.f = fdiv float $shortest_chunk_ns.0, %cost
  %least = call i64 @llvm.fptosi.sat.i64.f32(float %least.f)
  %capped = call i64 @llvm.smin.i64(i64 %limit, i64 %most)
  %raised = call i64 @llvm.smax.i64(i64 %capped, i64 %least)
  %chunk = call i64 @llvm.smax.i64(i64 %raised, i64 1)
  %job.total = getelementptr %Job, ptr %job, i32 0, i32 2
  %total = load i64, ptr %job.total
  %job.next = getelementptr %Job, ptr %job, i32 0, i32 7
  %first = atomicrmw add ptr %job.next, i64 %chunk monotonic
  %is_real = icmp slt i64 %first, %total
  br i1 %is_real, label %run, label %over
run:
  %end = add i64 %first, %chunk
  %last = call i64 @llvm.smin.i64(i64 %end, i64 %total)
  call void @run_programs(ptr %job, ptr %scratch, i64 %first, i64 %last)
  %count = sub i64 %last, %first
  ret i64 %count
over:
  ret i64 0
}

; The first fault of a job is the one that is kept.
define internal void @run_programs(ptr %job, ptr %scratch, i64 %first, i64 %last) {
entry:
  %kernel = load ptr, ptr %job
  %code = load ptr, ptr %kernel
  %job.slots = getelementptr %Job, ptr %job, i32 0, i32 1
  %slots = load ptr, ptr %job.slots
  %address = ptrtoint ptr %scratch to i64
  %misalignment = urem i64 %address, $scratch_alignment
  %skip = sub i64 $scratch_alignment, %misalignment
  %aligned = getelementptr i8, ptr %scratch, i64 %skip
  %status = call i32 %code(ptr %slots, ptr %aligned, i64 %first, i64 %last)
  %is_healthy = icmp eq i32 %status, 0
  br i1 %is_healthy, label %done, label %failed
failed:
  %job.status = getelementptr %Job, ptr %job, i32 0, i32 4
  %swap = cmpxchg ptr %job.status, i32 0, i32 %status monotonic monotonic
  %is_first = extractvalue { i32, i1 } %swap, 1
  br i1 %is_first, label %report, label %done
report:
  %job.fault = getelementptr %Job, ptr %job, i32 0, i32 5
  %fault = load ptr, ptr %job.fault
  %details = load [$fault_slots x i64], ptr %aligned
  store [$fault_slots x i64] %details, ptr %fault
  br label %done
done:
  ret void
}

; Nanoseconds for each of `count` programs, never zero.
define internal float @cost_of(i64 %start, i64 %end, i64 %count) {
  %span = sub i64 %end, %start
  %span.f = sitofp i64 %span to float
  %count.f = sitofp i64 %count to float
  %each = fdiv float %span.f, %count.f
  %cost = call float @llvm.maxnum.f32(float %each, float 0.25)
  ret float %cost
}

; A block of scratch starts with its size, and has room to be aligned after that. Gives null if memory is short.
define internal ptr @grow_scratch(ptr %block, ptr %kernel) {
entry:
  %kernel.scratch = getelementptr %Kernel, ptr %kernel, i32 0, i32 1
  %needed = load i64, ptr %kernel.scratch
  %exists = icmp ne ptr %block, null
  br i1 %exists, label %compare, label %replace
compare:
  %size = load i64, ptr %block
  %fits = icmp uge i64 %size, %needed
  br i1 %fits, label %keep, label %replace
keep:
  ret ptr %block
replace:
  call void @free(ptr %block)
  %padded = add i64 %needed, $scratch_alignment
  %fresh = call ptr @malloc(i64 %padded)
  %is_refused = icmp eq ptr %fresh, null
  br i1 %is_refused, label %done, label %record
record:
  store i64 %needed, ptr %fresh
  br label %done
done:
  ret ptr %fresh
}

; Runs Python's signal handlers, and stops the job if one raises.
define internal void @check_signals(ptr %job, ptr %thread_state) {
entry:
  %state = load ptr, ptr %thread_state
  call void @PyEval_RestoreThread(ptr %state)
  %result = call i32 @PyErr_CheckSignals()
  %saved = call ptr @PyEval_SaveThread()
  store ptr %saved, ptr %thread_state
  %is_quiet = icmp eq i32 %result, 0
  br i1 %is_quiet, label %done, label %stop
stop:
  %job.status = getelementptr %Job, ptr %job, i32 0, i32 4
  store atomic i32 -1, ptr %job.status monotonic, align 4
  br label %done
done:
  ret void
}
