; The worker threads, on CPython's portable threads and locks. One grid has them at a time.
;
; A worker is idle (0: spinning), asleep (1), offered a job (2), working (3) or awaited (4: working, while the launcher
; sleeps). Whoever moves it out of `asleep` or `awaited` releases the lock that the sleeper waits on. An offer that was
; not taken up is withdrawn, so a launch never waits for a worker to wake.

; state, job, the lock it sleeps on, the lock that the launcher sleeps on, next worker, its range, padding
%Worker = type { i32, ptr, ptr, ptr, ptr, ptr, [128 x i8] }

@workers = internal global ptr null
@is_taken = internal global i32 0

declare ptr @calloc(i64, i64)
declare ptr @PyThread_allocate_lock()
declare void @PyThread_free_lock(ptr)
declare i32 @PyThread_acquire_lock(ptr, i32)
declare void @PyThread_release_lock(ptr)
declare $c_long @PyThread_start_new_thread(ptr, ptr)

; A child of `fork` has none of the workers.
define void @forget_workers() {
  store ptr null, ptr @workers
  store i32 0, ptr @is_taken
  ret void
}

; Deals out `range`, and offers the job to `threads` - 1 workers.
; Gives how many there were: none if another grid has the pool.
define internal i64 @offer(ptr %job, i64 %range, i64 %threads) {
entry:
  %swap = cmpxchg ptr @is_taken, i32 0, i32 1 acquire monotonic
  %is_ours = extractvalue { i32, i1 } %swap, 1
  br i1 %is_ours, label %start, label %busy
busy:
  ret i64 0
start:
  %job.threads = getelementptr %Job, ptr %job, i32 0, i32 3
  store i64 %threads, ptr %job.threads
  call void @deal(i64 %range, i64 %threads)
  %wanted = sub i64 %threads, 1
  br label %each
each:
  %count = phi i64 [ 0, %start ], [ %count.next, %next ]
  %link = phi ptr [ @workers, %start ], [ %worker.next, %next ]
  %is_enough = icmp eq i64 %count, %wanted
  br i1 %is_enough, label %done, label %find
find:
  %worker = call ptr @worker_at(ptr %link)
  %is_refused = icmp eq ptr %worker, null
  br i1 %is_refused, label %done, label %post
post:
  %worker.job = getelementptr %Worker, ptr %worker, i32 0, i32 1
  store ptr %job, ptr %worker.job
  %count.next = add i64 %count, 1
  %share = getelementptr [16 x i64], ptr @ranges, i64 %count.next
  %worker.range = getelementptr %Worker, ptr %worker, i32 0, i32 5
  store ptr %share, ptr %worker.range
  %was = atomicrmw xchg ptr %worker, i32 2 acq_rel
  %was_asleep = icmp eq i32 %was, 1
  br i1 %was_asleep, label %wake, label %next
wake:
  %worker.alarm = getelementptr %Worker, ptr %worker, i32 0, i32 2
  %alarm = load ptr, ptr %worker.alarm
  call void @PyThread_release_lock(ptr %alarm)
  br label %next
next:
  %worker.next = getelementptr %Worker, ptr %worker, i32 0, i32 4
  br label %each
done:
  %is_unused = icmp eq i64 %count, 0
  br i1 %is_unused, label %give_back, label %exit
give_back:
  store i64 1, ptr %job.threads
  store atomic i32 0, ptr @is_taken release, align 4
  br label %exit
exit:
  ret i64 %count
}

; Waits until the first `count` workers have left the job, and gives the pool back.
define internal void @withdraw(i64 %count) {
entry:
  br label %each
each:
  %index = phi i64 [ 0, %entry ], [ %index.next, %next ]
  %link = phi ptr [ @workers, %entry ], [ %worker.next, %next ]
  %worker = load ptr, ptr %link
  cmpxchg ptr %worker, i32 2, i32 0 acq_rel acquire
  call void @spin_while(ptr %worker, i32 3)
  %swap = cmpxchg ptr %worker, i32 3, i32 4 acq_rel acquire
  %is_working = extractvalue { i32, i1 } %swap, 1
  br i1 %is_working, label %sleep, label %next
sleep:
  %worker.finished = getelementptr %Worker, ptr %worker, i32 0, i32 3
  %finished = load ptr, ptr %worker.finished
  call i32 @PyThread_acquire_lock(ptr %finished, i32 1)
  br label %next
next:
  %worker.next = getelementptr %Worker, ptr %worker, i32 0, i32 4
  %index.next = add i64 %index, 1
  %is_last = icmp eq i64 %index.next, %count
  br i1 %is_last, label %done, label %each
done:
  store atomic i32 0, ptr @is_taken release, align 4
  ret void
}

define internal void @serve(ptr %worker) {
entry:
  %worker.job = getelementptr %Worker, ptr %worker, i32 0, i32 1
  %worker.alarm = getelementptr %Worker, ptr %worker, i32 0, i32 2
  %alarm = load ptr, ptr %worker.alarm
  %worker.finished = getelementptr %Worker, ptr %worker, i32 0, i32 3
  %finished = load ptr, ptr %worker.finished
  br label %idle
idle:
  %scratch = phi ptr [ null, %entry ], [ %scratch, %sleep ], [ %scratch, %accept ], [ %grown, %work ], [ %grown, %tell ]
  call void @spin_while(ptr %worker, i32 0)
  %doze = cmpxchg ptr %worker, i32 0, i32 1 acq_rel acquire
  %is_asleep = extractvalue { i32, i1 } %doze, 1
  br i1 %is_asleep, label %sleep, label %accept
sleep:
  call i32 @PyThread_acquire_lock(ptr %alarm, i32 1)
  br label %idle
accept:
  %take = cmpxchg ptr %worker, i32 2, i32 3 acq_rel acquire
  %is_ours = extractvalue { i32, i1 } %take, 1
  br i1 %is_ours, label %work, label %idle
work:
  %job = load ptr, ptr %worker.job
  %worker.range = getelementptr %Worker, ptr %worker, i32 0, i32 5
  %range = load ptr, ptr %worker.range
  %grown = call ptr @help(ptr %job, ptr %range, ptr %scratch)
  %was = atomicrmw xchg ptr %worker, i32 0 acq_rel
  %is_awaited = icmp eq i32 %was, 4
  br i1 %is_awaited, label %tell, label %idle
tell:
  call void @PyThread_release_lock(ptr %finished)
  br label %idle
}

; Returns once the worker leaves this state, or when spinning has gone on long enough.
define internal void @spin_while(ptr %worker, i32 %state) {
entry:
  %start = call i64 @now()
  br label %look
look:
  %current = load atomic i32, ptr %worker monotonic, align 4
  %is_same = icmp eq i32 %current, %state
  br i1 %is_same, label %wait, label %done
wait:
  $pause
  %time = call i64 @now()
  %spent = sub i64 %time, %start
  %is_patient = icmp slt i64 %spent, $spin_ns
  br i1 %is_patient, label %look, label %done
done:
  ret void
}

; The worker that `link` points to, started if there is none yet. Null if the system refuses a thread.
define internal ptr @worker_at(ptr %link) {
entry:
  %existing = load ptr, ptr %link
  %exists = icmp ne ptr %existing, null
  br i1 %exists, label %found, label %allocate
found:
  ret ptr %existing
allocate:
  %end = getelementptr %Worker, ptr null, i32 1
  %size = ptrtoint ptr %end to i64
  %worker = call ptr @calloc(i64 1, i64 %size)
  %alarm = call ptr @PyThread_allocate_lock()
  %finished = call ptr @PyThread_allocate_lock()
  %has_worker = icmp ne ptr %worker, null
  %has_alarm = icmp ne ptr %alarm, null
  %has_finished = icmp ne ptr %finished, null
  %has_locks = and i1 %has_alarm, %has_finished
  %has_all = and i1 %has_worker, %has_locks
  br i1 %has_all, label %start, label %refused
start:
  call i32 @PyThread_acquire_lock(ptr %alarm, i32 1)
  call i32 @PyThread_acquire_lock(ptr %finished, i32 1)
  %worker.alarm = getelementptr %Worker, ptr %worker, i32 0, i32 2
  store ptr %alarm, ptr %worker.alarm
  %worker.finished = getelementptr %Worker, ptr %worker, i32 0, i32 3
  store ptr %finished, ptr %worker.finished
  %thread = call $c_long @PyThread_start_new_thread(ptr @serve, ptr %worker)
  %is_started = icmp ne $c_long %thread, -1
  br i1 %is_started, label %started, label %undo
started:
  store ptr %worker, ptr %link
  ret ptr %worker
undo:
  call void @PyThread_free_lock(ptr %alarm)
  call void @PyThread_free_lock(ptr %finished)
  br label %refused
refused:
  call void @free(ptr %worker)
  ret ptr null
}
