; Reads Python objects for the launcher: arguments and grids.

define internal ptr @type_of(ptr %object) {
  %header_end = getelementptr i8, ptr %object, i64 $object_bytes
  %type.at = getelementptr ptr, ptr %header_end, i64 -1
  %type = load ptr, ptr %type.at
  ret ptr %type
}

; The kind of a value, the detail that its specialisation depends on, and the bits of its slot. A value of no kind known
; here is described by its address, which is right only for immutable objects: Python makes no plan for others.
define internal [3 x i64] @describe(ptr %value, i1 %is_constant, ptr %readers) {
entry:
  %tensor = alloca %Tensor
  %overflow.at = alloca i32
  %type = call ptr @type_of(ptr %value)
  %is_int = icmp eq ptr %type, @PyLong_Type
  %is_bool = icmp eq ptr %type, @PyBool_Type
  %is_integral = or i1 %is_int, %is_bool
  br i1 %is_integral, label %integral, label %not_integral
integral:
  %integer = call i64 @PyLong_AsLongLongAndOverflow(ptr %value, ptr %overflow.at)
  %overflow = load i32, ptr %overflow.at
  %fits = icmp eq i32 %overflow, 0
  br i1 %fits, label %classify, label %opaque
classify:
  %narrow = trunc i64 %integer to i32
  %widened = sext i32 %narrow to i64
  %is_narrow = icmp eq i64 %widened, %integer
  %is_one = icmp eq i64 %integer, 1
  %width = select i1 %is_narrow, i64 32, i64 64
  %class = select i1 %is_one, i64 1, i64 %width
  %integer_detail = select i1 %is_constant, i64 %integer, i64 %class
  br label %known
not_integral:
  %is_float = icmp eq ptr %type, @PyFloat_Type
  br i1 %is_float, label %float, label %not_float
float:
  %double = call double @PyFloat_AsDouble(ptr %value)
  %double_bits = bitcast double %double to i64
  %float_detail = select i1 %is_constant, i64 %double_bits, i64 0
  %single = fptrunc double %double to float
  %single_bits = bitcast float %single to i32
  %float_slot = zext i32 %single_bits to i64
  br label %known
not_float:
  %is_numpy = icmp eq ptr %type, @NumPyArray_Type
  br i1 %is_numpy, label %numpy, label %not_numpy
numpy:
  %data.at = getelementptr %NumPyArray, ptr %value, i32 0, i32 1
  %data = load i64, ptr %data.at
  %dtype.at = getelementptr %NumPyArray, ptr %value, i32 0, i32 6
  %dtype = load i64, ptr %dtype.at
  %flags.at = getelementptr %NumPyArray, ptr %value, i32 0, i32 7
  %flags = load i32, ptr %flags.at
  %writeable = and i32 %flags, 1024
  %is_writeable = icmp ne i32 %writeable, 0
  %writeable_bit = zext i1 %is_writeable to i64
  %numpy_detail = or i64 %dtype, %writeable_bit
  br label %known
not_numpy:
  %reader_number = call ptr @PyDict_GetItem(ptr %readers, ptr %type)
  %is_tensor = icmp ne ptr %reader_number, null
  br i1 %is_tensor, label %read, label %opaque
read:
  %reader = call ptr @PyLong_AsVoidPtr(ptr %reader_number)
  %status = call i32 %reader(ptr %value, ptr %tensor)
  %is_read = icmp eq i32 %status, 0
  br i1 %is_read, label %exchanged, label %unreadable
exchanged:
  %fields = load %Tensor, ptr %tensor
  %base = extractvalue %Tensor %fields, 0
  %offset = extractvalue %Tensor %fields, 6
  %address = add i64 %base, %offset
  %device = extractvalue %Tensor %fields, 1
  %device_type = shl i64 %device, 32
  %element = extractvalue %Tensor %fields, 3
  %wide_element = zext i32 %element to i64
  %tensor_detail = or i64 %device_type, %wide_element
  %has_memory = icmp ne i64 %address, 0
  br i1 %has_memory, label %known, label %opaque
unreadable:
  call void @PyErr_Clear()
  br label %opaque
opaque:
  %identity = ptrtoint ptr %value to i64
  %described = insertvalue [3 x i64] zeroinitializer, i64 %identity, 1
  ret [3 x i64] %described
known:
  %detail = phi i64 [ %integer_detail, %classify ], [ %float_detail, %float ], [ %numpy_detail, %numpy ], [ %tensor_detail, %exchanged ]
  %slot = phi i64 [ %integer, %classify ], [ %float_slot, %float ], [ %data, %numpy ], [ %address, %exchanged ]
  %kind = ptrtoint ptr %type to i64
  %with_kind = insertvalue [3 x i64] poison, i64 %kind, 0
  %with_detail = insertvalue [3 x i64] %with_kind, i64 %detail, 1
  %description = insertvalue [3 x i64] %with_detail, i64 %slot, 2
  ret [3 x i64] %description
}

; Writes the grid's three sizes to `sizes`, or gives false with an exception set.
define internal i1 @size_grid(ptr %tables, ptr %given, ptr %names, ptr %arguments, i64 %count, ptr %sizes) {
entry:
  %callable = call i32 @PyCallable_Check(ptr %given)
  %is_function = icmp ne i32 %callable, 0
  br i1 %is_function, label %compute, label %take
take:
  call void @Py_IncRef(ptr %given)
  br label %parse
compute:
  %named = call ptr @name_arguments(ptr %tables, ptr %names, ptr %arguments, i64 %count)
  %computed = call ptr @call_and_drop(ptr %given, ptr %named)
  %is_computed = icmp ne ptr %computed, null
  br i1 %is_computed, label %parse, label %error
parse:
  %grid = phi ptr [ %given, %take ], [ %computed, %compute ]
  %is_plain = call i1 @read_plain_grid(ptr %grid, ptr %sizes)
  br i1 %is_plain, label %plain, label %unusual
plain:
  call void @Py_DecRef(ptr %grid)
  ret i1 true
unusual:
  %packer = call ptr @PyTuple_GetItem(ptr %tables, i64 $table_pack_grid)
  %packed = call ptr @call_and_drop(ptr %packer, ptr %grid)
  %is_packed = icmp ne ptr %packed, null
  br i1 %is_packed, label %unpack, label %error
unpack:
  %bytes = call ptr @PyBytes_AsString(ptr %packed)
  call void @llvm.memcpy.p0.p0.i64(ptr %sizes, ptr %bytes, i64 24, i1 false)
  call void @Py_DecRef(ptr %packed)
  ret i1 true
error:
  ret i1 false
}

; Reads a tuple of one to three integers that are well within the limits.
define internal i1 @read_plain_grid(ptr %grid, ptr %sizes) {
entry:
  %overflow.at = alloca i32
  store [3 x i64] [i64 1, i64 1, i64 1], ptr %sizes
  %type = call ptr @type_of(ptr %grid)
  %is_tuple = icmp eq ptr %type, @PyTuple_Type
  br i1 %is_tuple, label %measure, label %no
measure:
  %rank = call i64 @PyTuple_Size(ptr %grid)
  %last_axis = sub i64 %rank, 1
  %has_rank = icmp ult i64 %last_axis, 3
  br i1 %has_rank, label %each, label %no
each:
  %axis = phi i64 [ 0, %measure ], [ %axis.next, %keep ]
  %programs = phi i64 [ 1, %measure ], [ %product, %keep ]
  %item = call ptr @PyTuple_GetItem(ptr %grid, i64 %axis)
  %item_type = call ptr @type_of(ptr %item)
  %is_int = icmp eq ptr %item_type, @PyLong_Type
  br i1 %is_int, label %read, label %no
read:
  %size = call i64 @PyLong_AsLongLongAndOverflow(ptr %item, ptr %overflow.at)  ; -1 on overflow
  %product = mul i64 %programs, %size
  %both = or i64 %size, %product
  %is_small = icmp ult i64 %both, 2147483648
  br i1 %is_small, label %keep, label %no
keep:
  %size.at = getelementptr i64, ptr %sizes, i64 %axis
  store i64 %size, ptr %size.at
  %axis.next = add i64 %axis, 1
  %is_last = icmp eq i64 %axis, %last_axis
  br i1 %is_last, label %yes, label %each
yes:
  ret i1 true
no:
  ret i1 false
}

; A new dictionary of the arguments by name, defaults included, or null with an exception set.
define internal ptr @name_arguments(ptr %tables, ptr %names, ptr %arguments, i64 %count) {
entry:
  %defaults = call ptr @PyTuple_GetItem(ptr %tables, i64 $table_defaults)
  %named = call ptr @PyDict_Copy(ptr %defaults)
  %exists = icmp ne ptr %named, null
  br i1 %exists, label %each, label %done
each:
  %index = phi i64 [ 0, %entry ], [ %index.next, %add ]
  %is_full = icmp eq i64 %index, %count
  br i1 %is_full, label %done, label %add
add:
  %name.at = getelementptr ptr, ptr %names, i64 %index
  %name = load ptr, ptr %name.at
  %value.at = getelementptr ptr, ptr %arguments, i64 %index
  %value = load ptr, ptr %value.at
  %status = call i32 @PyDict_SetItem(ptr %named, ptr %name, ptr %value)
  %index.next = add i64 %index, 1
  %is_added = icmp eq i32 %status, 0
  br i1 %is_added, label %each, label %error
error:
  call void @Py_DecRef(ptr %named)
  ret ptr null
done:
  ret ptr %named
}
