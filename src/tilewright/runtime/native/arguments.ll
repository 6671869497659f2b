; Reads a launch's arguments into entries: one for each argument, then one for each of its parts, depth first.
;
; An entry is three words of the key (its keyword, its class, and the detail that specialisation looks at) and the bits
; of its slot. A value of no class known here is described by its address, which is right only for immutable objects:
; Python makes no plan for others.

%Tables = type {
  ptr,       ; plans by key
  ptr,       ; for each keyword, its number doubled, plus 1 if its value belongs in the key
  i64, ptr,  ; the parameters' names
  ptr,       ; for each parameter, a byte: 1 if its value belongs in the key
  ptr,       ; for each class of tensor, the address of the function that describes one; for some others, a mark
  ptr,       ; launches in Python
  ptr,       ; checks and packs an unusual grid
  i64,       ; 15 if it matters whether a number or an address is a multiple of 16, else 0
  ptr,       ; null, or if it matters whether tensors overlap, the names of the methods that tell
  ptr        ; the names of a descriptor's fields: three that have slots, then two that are constant
}
; entries, arguments, the arguments' names and values, the entries' words, bits and tensors (or null)
%Call = type { i64, i64, [$most_entries x ptr], [$most_entries x ptr], [$most_entries x [3 x i64]], [$most_entries x i64], [$most_entries x ptr] }
; DLPack's DLTensor: data, device, rank, dtype, shape, strides, byte offset
%Tensor = type { i64, i64, i32, i32, ptr, ptr, i64 }
; NumPy's PyArrayObject: header, data, rank, shape, strides, base, dtype, flags
%NumPyArray = type { [$object_bytes x i8], i64, i32, ptr, ptr, ptr, i64, i32 }

@PyLong_Type = external global i8
@PyFloat_Type = external global i8
@PyBool_Type = external global i8
@NumPyArray_Type = external global i8
@_Py_NoneStruct = external global i8

declare void @PyErr_Clear()
declare $c_long @PyType_GetFlags(ptr)
declare i64 @PyTuple_Size(ptr)
declare ptr @PyTuple_GetItem(ptr, i64)
declare ptr @PyDict_GetItemWithError(ptr, ptr)
declare i64 @PyLong_AsLongLongAndOverflow(ptr, ptr)
declare i64 @PySequence_Size(ptr)
declare ptr @PySequence_GetItem(ptr, i64)
declare double @PyFloat_AsDouble(ptr)
declare i64 @llvm.abs.i64(i64, i1)
declare i64 @llvm.ctlz.i64(i64, i1)

; Fills in `call`, or gives false if the arguments are too many or a keyword is unknown.
define internal i1 @read_call(ptr %call, ptr %tables, ptr %arguments, i64 %positional, ptr %keywords) {
entry:
  store i64 0, ptr %call
  %call.count = getelementptr %Call, ptr %call, i32 0, i32 $call_count
  store i64 0, ptr %call.count
  %tables.count = getelementptr %Tables, ptr %tables, i32 0, i32 2
  %parameter_count = load i64, ptr %tables.count
  %tables.names = getelementptr %Tables, ptr %tables, i32 0, i32 3
  %names = load ptr, ptr %tables.names
  %tables.constants = getelementptr %Tables, ptr %tables, i32 0, i32 4
  %constants = load ptr, ptr %tables.constants
  %is_bindable = icmp ule i64 %positional, %parameter_count
  br i1 %is_bindable, label %each, label %no
each:
  %index = phi i64 [ 0, %entry ], [ %index.next, %add ]
  %value.at = getelementptr ptr, ptr %arguments, i64 %index
  %is_past = icmp eq i64 %index, %positional
  br i1 %is_past, label %past, label %add
add:
  %name.at = getelementptr ptr, ptr %names, i64 %index
  %name = load ptr, ptr %name.at
  %constant.at = getelementptr i8, ptr %constants, i64 %index
  %constant = load i8, ptr %constant.at
  %role = zext i8 %constant to i64
  %value = load ptr, ptr %value.at
  %index.next = add i64 %index, 1
  %is_added = call i1 @add_argument(ptr %call, ptr %tables, ptr %name, ptr %value, i64 %role)
  br i1 %is_added, label %each, label %no
past:
  %has_keywords = icmp ne ptr %keywords, null
  br i1 %has_keywords, label %count_keywords, label %yes
count_keywords:
  %keyword_count = call i64 @PyTuple_Size(ptr %keywords)
  br label %each_keyword
each_keyword:
  %place = phi i64 [ 0, %count_keywords ], [ %place.next, %keyword ]
  %is_done = icmp eq i64 %place, %keyword_count
  br i1 %is_done, label %yes, label %keyword
keyword:
  %word = call ptr @PyTuple_GetItem(ptr %keywords, i64 %place)
  %given.at = getelementptr ptr, ptr %value.at, i64 %place
  %given = load ptr, ptr %given.at
  %place.next = add i64 %place, 1
  %is_known = call i1 @add_keyword(ptr %call, ptr %tables, ptr %word, ptr %given)
  br i1 %is_known, label %each_keyword, label %no
yes:
  ret i1 true
no:
  ret i1 false
}

define internal i1 @add_keyword(ptr %call, ptr %tables, ptr %name, ptr %value) {
entry:
  %overflow.at = alloca i32
  %tables.roles = getelementptr %Tables, ptr %tables, i32 0, i32 1
  %roles = load ptr, ptr %tables.roles
  %found = call ptr @PyDict_GetItemWithError(ptr %roles, ptr %name)
  %is_known = icmp ne ptr %found, null
  br i1 %is_known, label %add, label %unknown
add:
  %role = call i64 @PyLong_AsLongLongAndOverflow(ptr %found, ptr %overflow.at)
  %is_added = call i1 @add_argument(ptr %call, ptr %tables, ptr %name, ptr %value, i64 %role)
  ret i1 %is_added
unknown:
  ret i1 false
}

define internal i1 @add_argument(ptr %call, ptr %tables, ptr %name, ptr %value, i64 %role) {
entry:
  %is_added = call i1 @add_entry(ptr %call, ptr %tables, ptr %value, i64 %role)
  br i1 %is_added, label %name_it, label %done
name_it:
  %call.count = getelementptr %Call, ptr %call, i32 0, i32 $call_count
  %index = load i64, ptr %call.count
  %name.at = getelementptr %Call, ptr %call, i32 0, i32 $call_names, i64 %index
  store ptr %name, ptr %name.at
  %value.at = getelementptr %Call, ptr %call, i32 0, i32 $call_values, i64 %index
  store ptr %value, ptr %value.at
  %count = add i64 %index, 1
  store i64 %count, ptr %call.count
  br label %done
done:
  ret i1 %is_added
}

define internal i1 @add_entry(ptr %call, ptr %tables, ptr %value, i64 %role) {
entry:
  %tensor = alloca %Tensor
  %overflow.at = alloca i32
  %index = load i64, ptr %call
  %has_room = icmp ult i64 %index, $most_entries
  br i1 %has_room, label %start, label %full
full:
  ret i1 false
start:
  %entries = add i64 %index, 1
  store i64 %entries, ptr %call
  %role.at = getelementptr %Call, ptr %call, i32 0, i32 $call_words, i64 %index
  store i64 %role, ptr %role.at
  %type = call ptr @type_of(ptr %value)
  %kind.at = getelementptr ptr, ptr %role.at, i64 1
  store ptr %type, ptr %kind.at
  %detail.at = getelementptr i64, ptr %role.at, i64 2
  %bits.at = getelementptr %Call, ptr %call, i32 0, i32 $call_bits, i64 %index
  %tensor.at = getelementptr %Call, ptr %call, i32 0, i32 $call_tensors, i64 %index
  store ptr null, ptr %tensor.at
  %tables.mask = getelementptr %Tables, ptr %tables, i32 0, i32 8
  %mask = load i64, ptr %tables.mask
  %is_constant = trunc i64 %role to i1
  %is_int = icmp eq ptr %type, @PyLong_Type
  %is_bool = icmp eq ptr %type, @PyBool_Type
  %is_integral = or i1 %is_int, %is_bool
  br i1 %is_integral, label %integral, label %not_integral
integral:
  %integer = call i64 @PyLong_AsLongLongAndOverflow(ptr %value, ptr %overflow.at)
  %overflow = load i32, ptr %overflow.at
  %fits = icmp eq i32 %overflow, 0
  br i1 %fits, label %classify, label %huge
huge:
  ret i1 false
classify:
  %narrow = trunc i64 %integer to i32
  %widened = sext i32 %narrow to i64
  %is_narrow = icmp eq i64 %widened, %integer
  %width = select i1 %is_narrow, i64 32, i64 64
  %remainder = and i64 %integer, %mask
  %is_uneven = icmp ne i64 %remainder, 0
  %uneven = zext i1 %is_uneven to i64
  %usual_class = or i64 %width, %uneven
  %is_one = icmp eq i64 %integer, 1
  %class = select i1 %is_one, i64 1, i64 %usual_class
  %integer_detail = select i1 %is_constant, i64 %integer, i64 %class
  store i64 %integer_detail, ptr %detail.at
  store i64 %integer, ptr %bits.at
  ret i1 true
not_integral:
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
  %rank.at = getelementptr %NumPyArray, ptr %value, i32 0, i32 2
  %shape.at = getelementptr %NumPyArray, ptr %value, i32 0, i32 3
  %is_numpy_added = call i1 @finish_array(ptr %detail.at, ptr %bits.at, i64 %numpy_detail, i64 %data, i64 %mask, ptr %rank.at, ptr %shape.at)
  ret i1 %is_numpy_added
not_numpy:
  %is_float = icmp eq ptr %type, @PyFloat_Type
  br i1 %is_float, label %float, label %not_float
float:
  %double = call double @PyFloat_AsDouble(ptr %value)
  %double_bits = bitcast double %double to i64
  %float_detail = select i1 %is_constant, i64 %double_bits, i64 0
  store i64 %float_detail, ptr %detail.at
  %single = fptrunc double %double to float
  %single_bits = bitcast float %single to i32
  %float_slot = zext i32 %single_bits to i64
  store i64 %float_slot, ptr %bits.at
  ret i1 true
not_float:
  %tables.readers = getelementptr %Tables, ptr %tables, i32 0, i32 5
  %readers = load ptr, ptr %tables.readers
  %reader_number = call ptr @PyDict_GetItemWithError(ptr %readers, ptr %type)
  %is_tensor = icmp ne ptr %reader_number, null
  br i1 %is_tensor, label %listed, label %not_tensor
listed:
  %reader_address = call i64 @PyLong_AsLongLongAndOverflow(ptr %reader_number, ptr %overflow.at)
  switch i64 %reader_address, label %read [
    i64 $as_integer, label %integral
    i64 $as_float, label %float
    i64 $as_list, label %sequence
    i64 $as_descriptor, label %descriptor
  ]
read:
  %reader = inttoptr i64 %reader_address to ptr
  %status = call i32 %reader(ptr %value, ptr %tensor)
  %is_read = icmp eq i32 %status, 0
  br i1 %is_read, label %exchanged, label %unreadable
unreadable:
  call void @PyErr_Clear()
  ret i1 false
exchanged:
  store ptr %value, ptr %tensor.at
  %base = load i64, ptr %tensor
  %offset.at = getelementptr %Tensor, ptr %tensor, i32 0, i32 6
  %offset = load i64, ptr %offset.at
  %address = add i64 %base, %offset
  ; From the top: the device's number and type, a byte each, then the dtype.
  %device.at = getelementptr %Tensor, ptr %tensor, i32 0, i32 1
  %device = load i64, ptr %device.at
  %device_type = shl i64 %device, 32
  %device_high = and i64 %device, 1095216660480
  %device_number = shl i64 %device_high, 8
  %place = or i64 %device_type, %device_number
  %element.at = getelementptr %Tensor, ptr %tensor, i32 0, i32 3
  %element = load i32, ptr %element.at
  %wide_element = zext i32 %element to i64
  %tensor_detail = or i64 %place, %wide_element
  %tensor_rank.at = getelementptr %Tensor, ptr %tensor, i32 0, i32 2
  %tensor_shape.at = getelementptr %Tensor, ptr %tensor, i32 0, i32 4
  %is_tensor_added = call i1 @finish_array(ptr %detail.at, ptr %bits.at, i64 %tensor_detail, i64 %address, i64 %mask, ptr %tensor_rank.at, ptr %tensor_shape.at)
  ret i1 %is_tensor_added
not_tensor:
  %type_flags = call $c_long @PyType_GetFlags(ptr %type)
  %tuple_flag = and $c_long %type_flags, 67108864
  %is_tuple = icmp ne $c_long %tuple_flag, 0
  br i1 %is_tuple, label %sequence, label %opaque
opaque:
  store ptr %value, ptr %detail.at
  ret i1 true
sequence:
  %length = call i64 @PySequence_Size(ptr %value)
  store i64 %length, ptr %detail.at
  br label %each_item
each_item:
  %position = phi i64 [ 0, %sequence ], [ %position.next, %add_item ]
  %is_done = icmp eq i64 %position, %length
  br i1 %is_done, label %items_done, label %add_item
add_item:
  %item = call ptr @PySequence_GetItem(ptr %value, i64 %position)
  %position.next = add i64 %position, 1
  %is_item_added = call i1 @add_part(ptr %call, ptr %tables, ptr %item, i64 %role)
  br i1 %is_item_added, label %each_item, label %items_done
items_done:
  ret i1 %is_done
descriptor:
  store i64 0, ptr %detail.at
  %tables.fields = getelementptr %Tables, ptr %tables, i32 0, i32 10
  %fields = load ptr, ptr %tables.fields
  br label %each_field
each_field:
  %number = phi i64 [ 0, %descriptor ], [ %number.next, %add_field ]
  %has_all = icmp eq i64 %number, 5
  br i1 %has_all, label %fields_done, label %add_field
add_field:
  %field_name = call ptr @PyTuple_GetItem(ptr %fields, i64 %number)
  %field = call ptr @PyObject_GetAttr(ptr %value, ptr %field_name)
  %number.next = add i64 %number, 1
  %is_fixed = icmp sge i64 %number, 3
  %fixed = zext i1 %is_fixed to i64
  %field_role = or i64 %role, %fixed
  %is_field_added = call i1 @add_part(ptr %call, ptr %tables, ptr %field, i64 %field_role)
  br i1 %is_field_added, label %each_field, label %fields_done
fields_done:
  ret i1 %has_all
}

; Adds a new reference to a part, or null, and drops it: the whole keeps the part alive.
define internal i1 @add_part(ptr %call, ptr %tables, ptr %part, i64 %role) {
entry:
  %is_missing = icmp eq ptr %part, null
  br i1 %is_missing, label %missing, label %add
missing:
  call void @PyErr_Clear()
  ret i1 false
add:
  %is_added = call i1 @add_entry(ptr %call, ptr %tables, ptr %part, i64 %role)
  call void @Py_DecRef(ptr %part)
  ret i1 %is_added
}

; Completes an array's entry. The top byte of its detail tells whether it is aligned, and the power of two of its extent
; once that passes 2^31. The pointer to the strides follows that to the shape. False if it has elements but no memory.
define internal i1 @finish_array(ptr %detail.at, ptr %bits.at, i64 %detail, i64 %address, i64 %mask, ptr %rank.at, ptr %shape.at) {
entry:
  store i64 %address, ptr %bits.at
  %narrow_rank = load i32, ptr %rank.at
  %rank = zext i32 %narrow_rank to i64
  %shape = load ptr, ptr %shape.at
  %strides.at = getelementptr ptr, ptr %shape.at, i64 1
  %strides = load ptr, ptr %strides.at
  br label %each
each:
  %axis = phi i64 [ 0, %entry ], [ %axis.next, %measure ]
  %extent = phi i64 [ 0, %entry ], [ %longer, %measure ]
  %is_measured = icmp eq i64 %axis, %rank
  br i1 %is_measured, label %done, label %measure
measure:
  %size.at = getelementptr i64, ptr %shape, i64 %axis
  %size = load i64, ptr %size.at
  %stride.at = getelementptr i64, ptr %strides, i64 %axis
  %stride = load i64, ptr %stride.at
  %step = call i64 @llvm.abs.i64(i64 %stride, i1 false)
  %steps = sub i64 %size, 1
  %reach = mul i64 %steps, %step
  %longer = add i64 %extent, %reach
  %axis.next = add i64 %axis, 1
  %is_empty = icmp eq i64 %size, 0
  br i1 %is_empty, label %done, label %each
done:
  %needs_no_memory = phi i1 [ false, %each ], [ true, %measure ]
  %excess = lshr i64 %extent, 31
  %magnitude = call i64 @llvm.ctlz.i64(i64 %excess, i1 false)
  %remainder = and i64 %address, %mask
  %is_unaligned = icmp ne i64 %remainder, 0
  %unaligned = select i1 %is_unaligned, i64 128, i64 0
  %byte = or i64 %magnitude, %unaligned
  %top = shl i64 %byte, 56
  %whole = xor i64 %detail, %top
  store i64 %whole, ptr %detail.at
  %has_memory = icmp ne i64 %address, 0
  %is_usable = or i1 %has_memory, %needs_no_memory
  ret i1 %is_usable
}

; The call's key, or None if it cannot have one, or null with an exception set.
define internal ptr @key_of(ptr %call, ptr %tables) {
entry:
  %tables.methods = getelementptr %Tables, ptr %tables, i32 0, i32 9
  %methods = load ptr, ptr %tables.methods
  %minds_overlap = icmp ne ptr %methods, null
  br i1 %minds_overlap, label %mark, label %pack
mark:
  %is_marked = call i1 @mark_overlaps(ptr %call, ptr %methods)
  br i1 %is_marked, label %pack, label %none
pack:
  %entries = load i64, ptr %call
  %size = mul i64 %entries, 24
  %words = getelementptr %Call, ptr %call, i32 0, i32 $call_words
  %key = call ptr @PyBytes_FromStringAndSize(ptr %words, i64 %size)
  ret ptr %key
none:
  call void @Py_IncRef(ptr @_Py_NoneStruct)
  ret ptr @_Py_NoneStruct
}

define internal ptr @type_of(ptr %object) {
  %header_end = getelementptr i8, ptr %object, i64 $object_bytes
  %type.at = getelementptr ptr, ptr %header_end, i64 -1
  %type = load ptr, ptr %type.at
  ret ptr %type
}
